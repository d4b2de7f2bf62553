"""Scoring rows that lack a feature which training always had."""

import warnings

import numpy as np
import pandas as pd
import pytest

import whylift as wl

ROW_COUNT = 4000
FEATURES = ["number", "category", "sometimes_missing", "unused"]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    number, other = random.normal(size=(2, ROW_COUNT))
    category, treatment = random.choice(["a", "b"], ROW_COUNT).astype(object), random.integers(0, 2, ROW_COUNT)
    effect = 1.0 * (number > 0) + (category == "a") + (other > 0) - 1.5
    category[:3] = ["rare 1", "rare 2", "rare 3"]
    columns = [number, category, np.where(random.random(ROW_COUNT) < 0.1, np.nan, other), np.ones(ROW_COUNT)]
    frame = pd.DataFrame(dict(zip(FEATURES, columns, strict=True)), index=random.permutation(ROW_COUNT) + 7)
    return frame.assign(t=treatment, y=effect * treatment + random.normal(0, 0.3, ROW_COUNT))


@pytest.fixture(scope="module")
def model_path(data, tmp_path_factory):
    result = wl.analyze(data, treatment="t", outcome="y", features=FEATURES, randomized=True, model="boosting")
    result.model.save(path := tmp_path_factory.mktemp("model") / "model.whylift")
    return path


@pytest.mark.parametrize("feature", ["number", "category"])
def test_only_the_rows_that_lack_a_used_feature_are_unsupported(data, model_path, feature):
    model, is_missing = wl.load(model_path), np.arange(ROW_COUNT) % 4 == 0
    rows = data.assign(**{feature: data[feature].mask(is_missing)})
    with pytest.warns(UserWarning, match=feature) as records:
        scores = wl.score(model, rows)
    drift, outage = (str(record.message) for record in records)
    assert "has drifted" in drift
    assert "1,000 of 4,000 rows" in outage
    assert scores.index.equals(data.index)
    assert np.array_equal(scores["supported"], ~is_missing)
    assert np.array_equal(model.supported(rows), ~is_missing)


@pytest.mark.parametrize("feature", ["sometimes_missing", "unused"])
def test_a_feature_that_was_missing_in_training_or_is_unused_only_drifts(data, model_path, feature):
    with pytest.warns(UserWarning, match=f'"{feature}" has drifted') as records:
        assert wl.score(wl.load(model_path), data.assign(**{feature: np.nan}))["supported"].all()
    assert len(records) == 1


def test_the_training_rows_give_no_warning(data, model_path):
    with warnings.catch_warnings(action="error"):
        assert wl.score(wl.load(model_path), data)["supported"].all()


def test_the_command_line_prints_the_same_warnings(data, model_path, tmp_path, command):
    rows = data.assign(number=np.nan)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    status, output = command("score", model_path, tmp_path / "rows.csv", "--out", tmp_path / "scores.csv")
    with pytest.warns(UserWarning, match="number") as records:
        wl.score(wl.load(model_path), rows)
    assert status == 0
    assert all(f"warning: {record.message}" in output for record in records)


@pytest.mark.parametrize("model", [wl.PolicyTree(), wl.UnitSelector(), wl.OfferModel(prices={0: 2, 1: 1})], ids=repr)
def test_a_decision_model_warns(data, model):
    model.fit(data[FEATURES], data["t"] == (data["number"] > 0), treatment=data["t"])
    with pytest.warns(UserWarning, match='"number" is missing'):
        decisions = model.decide(data.assign(number=np.nan))
    assert decisions.index.equals(data.index)
    if isinstance(model, wl.UnitSelector):
        assert set(decisions["verdict"]) == {"undecided"}
        assert "undecided" not in model.predict(data[data["number"].abs() > 1])
