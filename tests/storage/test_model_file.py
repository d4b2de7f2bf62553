import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import whylift as wl
from whylift.analysis import loading

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module", params=["boosting", "forest"])
def saved(request, campaign, campaign_roles, tmp_path_factory):
    model = wl.analyze(campaign, cost=2, value=30, model=request.param, **campaign_roles).model
    model.save(path := tmp_path_factory.mktemp("model") / "m.whylift")
    return model, path


def rewritten(path, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target := path.with_name("changed"), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_a_model_comes_back_whole(saved, campaign):
    model, path = saved
    loaded = wl.load(path)
    assert np.array_equal(loaded.predict(campaign), model.predict(campaign))
    assert np.array_equal(loaded.supported(campaign), model.supported(campaign))
    assert (repr(loaded), repr(loaded.policy_), loaded.arms_) == (repr(model), repr(model.policy_), model.arms_)


@pytest.mark.parametrize("path", sorted(SAVED.glob("format_1_*.whylift")), ids=lambda path: path.stem)
def test_files_of_earlier_versions_give_their_recorded_effects(path):
    recorded = wl.read_table(SAVED / "rows.csv")
    np.testing.assert_allclose(wl.load(path).predict(recorded), recorded[path.stem], atol=1e-6)


@pytest.mark.parametrize("path", sorted(SAVED.glob("format_*.csv")), ids=lambda path: path.stem)
def test_files_of_earlier_versions_make_their_recorded_decisions(path):
    model, rows = wl.load(path.with_suffix(".whylift")), wl.read_table(SAVED / "rows.csv")
    decided = model.choose(rows) if isinstance(model, wl.OnlinePolicy) else wl.score(model, rows)
    assert_frame_equal(decided, pl.read_csv(path), check_dtypes=False, abs_tol=0.011 if "online" in path.stem else 1e-6)


def test_a_newer_file_asks_for_an_upgrade(saved):
    newer = rewritten(saved[1], lambda name, content: json.dumps({"format": 99}) if name == "model.json" else content)
    with pytest.raises(wl.InputError, match="Upgrade"):
        wl.load(newer)


def test_pickles_and_foreign_classes_are_refused(saved):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    for change in (
        lambda name, content: pickled.getvalue() if name == "0.npy" else content,
        lambda name, content: content.replace(b'"Encoder"', b'"Popen"'),
    ):
        with pytest.raises(wl.InputError, match="damaged"):
            wl.load(rewritten(saved[1], change))


@given(share=st.floats(0, 0.999))
def test_a_cut_file_is_refused(saved, share):
    content = saved[1].read_bytes()
    (cut := saved[1].with_name("cut")).write_bytes(content[: int(share * len(content))])
    with pytest.raises(wl.InputError, match="damaged"):
        wl.load(cut)


def test_every_class_that_a_file_may_hold_is_in_a_kept_file():
    kept = set()
    for path in SAVED.glob("*.whylift"):
        assert path.stem.startswith("format_1") or path.with_suffix(".csv").exists()
        with zipfile.ZipFile(path) as archive:
            kept |= set(re.findall(r'"class": "(\w+)"', archive.read("model.json").decode()))
    assert kept == {kind.__name__ for kind in loading._CLASSES}


def test_a_model_of_blank_and_unnamed_columns_comes_back(random, tmp_path):
    X = np.column_stack([np.full(300, np.nan), np.arange(300), random.normal(size=300)])
    model = wl.CausalBoosting(categorical=np.array(["x1"], object)).fit(X, X[:, 2], treatment=np.arange(300) % 2)
    model.save(tmp_path / "m")
    assert np.array_equal(wl.load(tmp_path / "m").predict(X), model.predict(X))
