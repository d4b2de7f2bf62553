import gzip
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import whylift as wl
from whylift.data import delimited

CLEAN = "id,day,区域,spend\n007,2026-01-05,华东地区,1234.5\n008,2026-02-15,None,0.25\n009,2026-03-25,华北地区,\n"
EXPECTED = {
    "id": ["007", "008", "009"],
    "day": [date(2026, 1, 5), date(2026, 2, 15), date(2026, 3, 25)],
    "区域": ["华东地区", "None", "华北地区"],
    "spend": [1234.5, 0.25, None],
}
SAVED = {
    "clean": CLEAN.encode(),
    "marked": CLEAN.encode("utf-8-sig"),
    "gbk": CLEAN.encode("gbk"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "european": CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25").encode(),
    "title": f"Sales, by day\n\nExported: today\n{CLEAN}".encode(),
    "empty rows": (CLEAN.replace("0.25\n", "0.25\n\n  \n") + ",,,\n").encode(),
    "a rule and a fence": ("```csv\n" + CLEAN.replace("spend\n", "spend\n,-,---,-\n") + "```\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "thousands and n/a": CLEAN.replace("1234.5", '"1,234.5"').replace("区,\n", "区,n/a\n").encode(),
    "dates": CLEAN.replace("2026-01-05", "5 Jan 2026").replace("2026-02-15", "2026年2月15日").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return wl.read_table(tmp_path / name, **options)

    return read_content


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, how):
    assert read(SAVED[how]).to_dict(as_series=False) == EXPECTED


def test_gzip_and_parquet(read, tmp_path):
    pl.DataFrame(EXPECTED).write_parquet(tmp_path / "t[1].parquet")
    assert wl.read_table(tmp_path / "t[1].parquet").to_dict(as_series=False) == EXPECTED
    assert read(gzip.compress(CLEAN.encode()), "t.CSV.gz").to_dict(as_series=False) == EXPECTED


def test_a_workbook_with_a_title_keeps_digits_and_labels(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write(1, 1, "A title")
        rows = [("offer", "rate", "day", "n"), ("None", 1.25e-12, date(2026, 1, 5), 1), (5, 2.0, date(2026, 1, 6), 2)]
        for number, row in enumerate(rows, start=3):
            sheet.write_row(number, 1, row)
    assert wl.read_table(tmp_path / "t.xlsx").rows() == [("None", *rows[1][1:]), ("5", *rows[2][1:])]


def test_a_late_fraction_is_read_exactly(read):
    assert read("a,b\n" + "1,2\n" * 100_000 + "99999.5,2\n")["a"][-1] == 99999.5


def test_long_ids_keep_every_digit(read):
    ids = ["1234567890123456789", "9999999999999999999"]
    assert read("id,x\n" + "".join(f"{id},1\n" for id in ids))["id"].to_list() == ids


def test_a_stray_word_among_numbers_names_its_row(read):
    text = "a,b\n" + "".join(f"{n},1\n" for n in range(500)) + "12x,1\n"
    with pytest.raises(wl.InputError, match='"a", row 501: "12x"'):
        read(text)
    assert read(text, categorical=["a"])["a"][-1] == "12x"


def test_a_top_band_among_few_numbers_is_a_category(read):
    assert read("children,b\n" + "0,1\n1,1\n2,1\n3+,1\n" * 20)["children"].dtype == pl.String


def test_what_reads_two_ways_is_asked_about(read):
    with pytest.raises(wl.InputError, match="day-first"):
        read("day,b\n01/02/2026,1\n")
    with pytest.raises(wl.InputError, match="--decimal"):
        read("a;b\n1,234;1\n")
    assert read("day,b\n01/02/2026,1\n", day_first=False)["day"][0] == date(2026, 1, 2)
    assert read("day,b\n01/02/2026,1\n13/02/2026,1\n")["day"][0] == date(2026, 2, 1)
    assert read("a;b\n1,234;1\n", decimal=",")["a"][0] == 1.234


def test_a_ledgers_negative_amounts(read):
    assert read('a,b\n"1,234.5-",1\n(2),1\n3-,1\n4,1\n')["a"].to_list() == [-1234.5, -2, -3, 4]


def test_times_and_offsets(read):
    moments = read("at,b\n2026-01-05T10:30:00+08:00,1\n2026-01-05 1:15 PM,1\n")["at"].to_list()
    assert moments == [datetime(2026, 1, 5, 2, 30), datetime(2026, 1, 5, 13, 15)]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,a\n1,2\n", "t.csv", '2 columns are named "a"'),
        ("a,b\n" + "1,2\n" * 60 + "1,2,3\n", "t.csv", "line 62"),
        ("a,b\n" + "1,2\n" * 5 + "1,2,3\n", "t.csv", "line 7"),
        ('a,b\n1,2\n"3,4\n5,6\n', "t.csv", "line 3"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "t.csv", "totals"),
        (gzip.compress(CLEAN.encode())[:-9], "t.csv.gz", "damaged"),
        ("a,b\n1,2\n", "t.parquet", "damaged"),
        ("a,b\n1,2\n", "t.xlsx", "damaged"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, name, message):
    with pytest.raises(wl.InputError, match=message):
        read(content, name)


@given(st.lists(st.text('ab,"\n é', max_size=8).map("x{}".format), min_size=1, max_size=30))
def test_batches_never_cut_a_quoted_cell(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("batches") / "t.csv"
    pl.DataFrame({"n": range(len(cells)), "text": cells}).write_csv(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BATCH_CHARACTERS", 7)
        assert wl.read_table(path)["text"].to_list() == cells
