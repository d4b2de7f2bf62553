import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy import sparse

import whylift as wl
from whylift.data import header, spellings, workbook_limits
from whylift.data.table import as_table


def test_too_many_columns_are_refused_from_every_source(tmp_path, monkeypatch):
    monkeypatch.setattr(header, "MOST_COLUMNS", 4)
    table = pl.DataFrame(np.eye(5))
    table.write_csv(tmp_path / "t.csv"), table.write_parquet(tmp_path / "t.pq"), table.write_excel(tmp_path / "t.xlsx")
    in_memory = (table, table.to_pandas(), table.to_arrow(), table.to_dict(), np.eye(5), sparse.eye(10**6).tocsr())
    for source in (*tmp_path.iterdir(), *in_memory):
        with pytest.raises(wl.InputError, match="columns, and the limit is 4"):
            as_table(source)


def test_a_table_of_over_a_thousand_columns_keeps_its_shape(tmp_path):
    (table := pl.DataFrame(np.arange(2200).reshape(2, 1100))).write_parquet(tmp_path / "t.pq")
    assert wl.read_table(tmp_path / "t.pq").equals(table)


def test_the_separator_of_very_long_rows_is_found(tmp_path):
    pl.DataFrame({f"{'c' * 2000}{n}": ["v" * 2000] for n in range(60)}).write_csv(tmp_path / "t.csv", separator=";")
    assert wl.read_table(tmp_path / "t.csv").shape == (1, 60)


def test_too_many_labels_are_refused(monkeypatch):
    monkeypatch.setattr(spellings, "MOST_SPELLINGS", 3)
    with pytest.raises(wl.InputError, match='"name" has more than 3'):
        as_table({"name": list("abcd")}).labels("name")


def workbook(path, write):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, "ab"), sheet.write_row(1, 0, [1, 2])
        write(book, sheet)
    return path


def test_a_far_cell_is_refused_unless_it_is_only_formatted(tmp_path):
    with pytest.raises(wl.InputError, match="row 1,048,576 and column XFD"):
        wl.read_table(workbook(tmp_path / "t.xlsx", lambda _, sheet: sheet.write("XFD1048576", "x")))
    formatted = workbook(
        tmp_path / "t.xlsx", lambda book, sheet: sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
    )
    assert wl.read_table(formatted).rows() == [(1, 2)]


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_limits, "MOST_BYTES", 1000)
    with pytest.raises(wl.InputError, match="unpacks"):
        wl.read_table(workbook(tmp_path / "t.xlsx", lambda *_: None))


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        ("Graph", "".join(f"a{n} -> b{n}\n" for n in range(2501)), "5,002 variables"),
        ("Graph", "a -> b\n" * 200_001, "200,001 lines"),
        ("Graph", json.dumps({"format": 1, "edges": [0] * 200_001}), "200,001 edges"),
        ("Knowledge", "tier " + ",".join(map(str, range(5001))), "5,001 variables"),
        ("Knowledge", "#" * (21 << 20), "20 MB"),
    ],
    ids=range(5),
)
def test_graphs_and_knowledge_have_limits(reader, content, message, tmp_path):
    (tmp_path / "file").write_text(content)
    with pytest.raises(wl.InputError, match=message):
        getattr(wl, reader).read(tmp_path / "file")
