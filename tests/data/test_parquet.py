from datetime import date, datetime
from itertools import pairwise

import polars as pl
import pytest

import whylift as wl
from whylift.data import files
from whylift.data.files import File, OpenFile
from whylift.data.table import as_table


@pytest.fixture
def write(tmp_path):
    def write_parts(parts, folder="t"):
        for name, columns in parts.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(columns) if isinstance(columns, str) else pl.DataFrame(columns).write_parquet(path)
        return tmp_path / folder

    return write_parts


def test_parts_are_read_in_order_without_a_warehouses_own_files(write):
    parts = {f"part-{n}.parquet": {"a": [n], "b": ["x"]} for n in (10, 9)} | {"part-11": {"b": ["x"], "a": [11]}}
    folder = write(parts | {"_SUCCESS": "", ".part-9.crc": "?", "_temporary/0/part-1.parquet": {"a": [1]}}, "t[1]")
    assert wl.read_table(folder).rows() == [(9, "x"), (10, "x"), (11, "x")]


def test_a_pattern_takes_files_or_folders(write):
    folder = write({"day=1/a.parquet": {"a": [1]}, "day=2/b.parquet": {"a": [2]}, "_temporary/c.parquet": {"a": [3]}})
    for pattern in ("day=*", "*/*.parquet", "**/*.parquet", "**"):
        assert wl.read_table(folder / pattern).rows() == [(1, 1), (2, 2)]
    assert wl.read_table(folder / "day=2" / "*.parquet").to_dict(as_series=False) == {"a": [2]}


def test_subfolders_give_columns_and_the_folders_above_do_not(write):
    names = ["day=2026-01-31/store=007/city=New%20York", "day=2026-02-01/store=12/city=__HIVE_DEFAULT_PARTITION__"]
    folder = write({f"{name}/0.parquet": {"a": [1, 2]} for name in names}, "a=9/run=5/t")
    first, second = (date(2026, 1, 31), "007", "New York"), (date(2026, 2, 1), "12", None)
    assert wl.read_table(folder).rows() == [(1, *first), (2, *first), (1, *second), (2, *second)]
    assert OpenFile(File(folder)).read(["store"])["store"].to_list() == ["007", "007", "12", "12"]


@pytest.mark.parametrize(
    ("one", "other", "values"),
    [
        (pl.Series([1], dtype=pl.Int8), [2**40], [1, 2**40]),
        ([1], [0.5], [1.0, 0.5]),
        (pl.Series([0.5], dtype=pl.Float32), [0.1], [0.5, 0.1]),
        ([None], ["x"], [None, "x"]),
        (pl.Series(["x"], dtype=pl.Categorical), ["y"], ["x", "y"]),
        ([date(2026, 1, 1)], [datetime(2026, 1, 2, 3)], [datetime(2026, 1, 1), datetime(2026, 1, 2, 3)]),
    ],
)
def test_types_widen_whichever_part_comes_first(write, one, other, values):
    assert wl.read_table(write({"1.pq": {"a": one}, "2.pq": {"a": other}}))["a"].to_list() == values
    assert wl.read_table(write({"2.pq": {"a": one}, "1.pq": {"a": other}}))["a"].to_list() == values[::-1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": ["x"], "b": [1]}, '"a" is Int64 in .*1.pq.* and String in .*2.pq'),
        ({"a": [date(2026, 1, 1)], "b": [1]}, "and Date in"),
        ({"b": [1]}, '2.pq" has no column "a"'),
        ({"a": [0.5], "b": [1]}, "would round"),
    ],
)
def test_a_column_whose_parts_disagree_is_refused_if_it_is_used(write, other, message):
    folder = write({"1.pq": {"a": [2**60 + 1], "b": [0]}, "2.pq": other})
    with pytest.raises(wl.InputError, match=message):
        wl.read_table(folder)
    assert as_table(folder, choose=lambda _: ["b"]).numbers("b").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"_SUCCESS": ""}, "no file in"),
        ({"1.pq": {"a": [1]}, "2.csv": "a\n2\n"}, '"2.csv"'),
        ({"1.pq": {"a": [1]}, "2.pq": "PAR1"}, '2.pq" is damaged'),
        ({"1.pq": {"a": pl.Series([], dtype=pl.Int64)}}, "no rows"),
        ({"1.pq": {"a": [1]}, "_delta_log/0.json": "{}"}, "Delta"),
    ],
)
def test_a_folder_that_is_no_table_is_refused_with_its_cause(write, parts, message):
    with pytest.raises(wl.InputError, match=message):
        wl.read_table(write(parts))


def test_batches_hold_every_row_once_in_bounded_size(write, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_CELLS", 10)
    ends = pairwise([0, 3, 3, 6, 50, 52])
    folder = write({f"{n}.pq": {"a": pl.int_range(*span, eager=True)} for n, span in enumerate(ends)})
    batches = list(OpenFile(File(folder)).batches(["a"]))
    assert (pl.concat(batches)["a"].to_list(), max(map(len, batches)) < 20) == (list(range(52)), True)
