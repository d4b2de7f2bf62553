import warnings
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import whylift as wl
from whylift.errors import OutputWarning
from whylift.storage.results import save_result
from whylift.storage.tables import write_batches

pytestmark = pytest.mark.filterwarnings("ignore::whylift.errors.OutputWarning")

SAVED = Path(__file__).parent / "saved"
SAFE = pl.DataFrame({"id": ["007", "", None], "effect": [0.1, -0.2, None]})
ESCAPED = pl.DataFrame({"id": ["+a/b=", "'=1", "=1"], "effect": [0.3, 1e-300, float("nan")]})


def write_table(directory, table):
    write_batches([table], directory / "scores.csv")


def write_result(directory, table):
    save_result(directory, [], {"whylift": 1}, "", {"scores.csv": table})


def list_copies(directory):
    return sorted(path.name for path in directory.glob("*.parquet"))


@pytest.mark.parametrize("name", ["s.csv", "s.tsv.gz"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_the_copy_holds_all_batches_when_only_a_late_one_is_escaped(name, dtype, tmp_path):
    batches = [batch.cast({"id": dtype}) for batch in (SAFE, SAFE, ESCAPED, SAFE)]
    with pytest.warns(OutputWarning, match=f'"id".*"{tmp_path}/s.parquet"') as records:
        write_batches(iter(batches), tmp_path / name)
    assert [record.filename for record in records] == [__file__]
    assert pl.read_parquet(tmp_path / "s.parquet").equals(pl.concat(batches))
    assert {path.name for path in tmp_path.iterdir()} == {name, "s.parquet"}


def test_an_escaped_header_gets_a_copy(tmp_path):
    write_table(tmp_path, SAFE.rename({"id": "@id"}))
    assert pl.read_parquet(tmp_path / "scores.parquet").columns == ["@id", "effect"]


@pytest.mark.parametrize("write", [write_table, write_result])
def test_a_copy_is_replaced_and_a_stale_one_is_deleted(write, tmp_path):
    directory = tmp_path / "[new]"
    for table in (ESCAPED, ESCAPED.reverse()):
        write(directory, table)
        assert [pl.read_parquet(path, glob=False).equals(table) for path in directory.glob("*.parquet")] == [True]
    with warnings.catch_warnings(action="error"):
        write(directory, SAFE)
    assert not list(directory.glob("*.parquet"))


@pytest.mark.parametrize("write", [write_table, write_result])
@pytest.mark.parametrize("kind", ["same rows", "edited copy", "not Parquet"])
def test_a_users_file_is_neither_replaced_nor_deleted(write, kind, tmp_path):
    write(tmp_path, ESCAPED)
    user_path = tmp_path / "scores.parquet"
    if kind == "same rows":
        ESCAPED.write_parquet(user_path)
    elif kind == "edited copy":
        pq.write_table(pq.read_table(user_path).slice(1), user_path)
    else:
        user_path.write_text("notes")
    content = user_path.read_bytes()
    with pytest.warns(OutputWarning, match="scores.csv.parquet"):
        write(tmp_path, ESCAPED)
    assert pl.read_parquet(tmp_path / "scores.csv.parquet").equals(ESCAPED)
    write(tmp_path, SAFE)
    assert (list_copies(tmp_path), user_path.read_bytes()) == (["scores.parquet"], content)


def test_nothing_is_written_if_every_name_is_taken(tmp_path):
    for name in (names := ["_scores.csv.parquet", "scores.csv.parquet", "scores.parquet"]):
        (tmp_path / name).write_text("notes")
    with pytest.raises(wl.InputError, match="needs an exact Parquet copy"):
        write_table(tmp_path, ESCAPED)
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_a_copy_never_changes_an_input(tmp_path):
    write_batches([ESCAPED], tmp_path / "s.csv", [tmp_path / "*.parquet"])
    assert list_copies(tmp_path) == ["_s.csv.parquet"]
    write_batches([SAFE], tmp_path / "s.csv", [tmp_path / "_s.csv.parquet"])
    assert list_copies(tmp_path) == ["_s.csv.parquet"]


def test_types_that_csv_lacks_are_written_as_text_with_a_copy(tmp_path):
    table = pl.DataFrame({"id": [b"\xff\0"], "wait": [timedelta(days=1)], "tags": [["=a"]]})
    write_batches([table, table], tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv").row(0) == ("ff00", "P1D", '["=a"]')
    assert pl.read_parquet(tmp_path / "s.parquet").equals(pl.concat([table, table]))


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([2**63 - 1, -(2**63), 2**53 + 1]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        pl.Series([Decimal("1" * 38), Decimal(-1), Decimal(10**20)]),
        pl.Series([Decimal("12345678901234567890.10"), Decimal("0.00"), Decimal("-0.50")]),
        pl.Series(["007", " 7", "7.0"]),
    ],
    ids=lambda ids: str(ids.dtype),
)
def test_ids_reach_the_csv_exactly(ids, command, tmp_path):
    wl.read_table(SAVED / "rows.csv").head(3).with_columns(key=ids).write_parquet(source := tmp_path / "in.parquet")
    command("score", SAVED / "format_1_analysis.whylift", source, "--id", "key", "--out", tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv", infer_schema=False)["key"].to_list() == list(map(str, ids))
    assert list_copies(tmp_path) == ["in.parquet"]


@pytest.mark.parametrize("name", ["score", "feedback", "match"])
def test_commands_name_the_copy_on_every_run(name, command, tmp_path, random):
    labels = [f"+{index}/a=" for index in range(120)]
    rows = wl.read_table(SAVED / "rows.csv").sample(120, with_replacement=True, seed=0)
    rows = rows.with_columns(key=pl.Series(labels), arm=np.arange(120) % 2, x=random.random(120))
    rows.write_csv(source := tmp_path / "in.csv")
    options, copy_name = {
        "score": ([SAVED / "format_1_analysis.whylift", source, "--id", "key"], "out.parquet"),
        "feedback": ([source, "--user", "x", "--item", "key", "--feedback", "arm"], "out.parquet"),
        "match": ([source, "--treatment", "arm", "--features", "x", "--id", "key"], "out.csv/weights.parquet"),
    }[name]
    for _ in range(2):
        exit_code, output = command(name, *options, "--out", tmp_path / "out.csv")
        assert exit_code == 0, output
        assert any(line.startswith("warning: ") and str(tmp_path / copy_name) in line for line in output.splitlines())
    assert sorted(pl.read_parquet(tmp_path / copy_name)[:, 0]) == sorted(labels)
