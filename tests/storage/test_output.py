import gzip
import resource
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.storage.results import save_result
from whylift.storage.tables import write_batches

SAVED = Path(__file__).parent / "saved"
MODEL, ROWS = SAVED / "format_1_analysis.whylift", SAVED / "rows.csv"


def save(folder, run, rows=1):
    tables = {"scores.csv": pl.DataFrame({run: np.arange(rows)})}
    save_result(folder, [], {"whylift": run}, run, tables, lambda path: path.write_text(run))


def contents(folder, hidden=True):
    return {path.name: path.read_bytes() for path in folder.iterdir() if hidden or path.name[0] != "."}


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_stop_at_any_rename_leaves_the_earlier_result_and_no_moment_mixes_two(tmp_path, monkeypatch):
    save(tmp_path, "first")
    (tmp_path / "notes.txt").write_text("mine")
    before, rename = contents(tmp_path), Path.rename
    for stop in range(8):

        def renamed(source, target, stop=stop, calls=count()):  # noqa: B008
            rename(source, target)
            left = contents(tmp_path, hidden=False)  # as a kill would leave it
            assert left.pop("notes.txt") == b"mine"
            assert not left or ("summary.json" in left and len({b"first" in own for own in left.values()}) == 1)
            if next(calls) == stop:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "rename", renamed)
            save(tmp_path, "second")
        assert contents(tmp_path) == before
    save(tmp_path, "second")
    assert [name for name, own in contents(tmp_path).items() if b"second" not in own] == ["notes.txt"]


def test_a_full_disk_leaves_the_earlier_result_and_names_its_folder(tmp_path):
    save(tmp_path, "first")
    before = contents(tmp_path)
    with pytest.raises(wl.InputError, match=f'{tmp_path.name}" cannot be written'), full_disk():
        save(tmp_path, "second", 50_000)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["s.csv", "s.tsv.gz", "s.parquet"])
def test_a_full_disk_leaves_the_earlier_table(name, tmp_path, random):
    table = pl.DataFrame({"row": np.arange(20_000), "effect": random.random(20_000)})
    write_batches([table.head()], tmp_path / name)
    before = contents(tmp_path)
    for batches in ([table], table.iter_slices(500)):
        with pytest.raises(wl.InputError, match="cannot be written"), full_disk():
            write_batches(batches, tmp_path / name)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["s.csv", "s.tsv.gz", "s.parquet"])
def test_scores_replace_earlier_scores_and_nothing_else(name, command, tmp_path):
    (out := tmp_path / name).touch(0o600)
    assert [command("score", MODEL, ROWS, "--out", out, *more)[0] for more in ([], ["--id", "store"])] == [0, 0]
    assert (wl.read_table(out).columns[0], out.stat().st_mode & 0o777) == ("store", 0o600)
    annotated = wl.read_table(out).with_columns(note=pl.lit("call first"))
    annotated.write_parquet(tmp_path / "annotated")
    text = annotated.write_csv().encode()
    for content in (text, gzip.compress(text), (tmp_path / "annotated").read_bytes(), b"\xff\0", b"\n"):
        out.write_bytes(content)
        code, said = command("score", MODEL, ROWS, "--out", out)
        assert (code, "so it stays" in said, out.read_bytes()) == (2, True, content)


def test_a_model_replaces_a_model_and_nothing_else(tmp_path):
    model = wl.load(MODEL)
    (tmp_path / "damaged.whylift").write_text("cut")
    for name in ("m", "m", "damaged.whylift"):
        model.save(tmp_path / name)
    (mine := tmp_path / "customers.csv").write_text("mine")
    with pytest.raises(wl.InputError, match="not a model"):
        model.save(mine)
    assert mine.read_text() == "mine"
