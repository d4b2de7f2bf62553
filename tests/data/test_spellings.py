from datetime import date, datetime
from decimal import Decimal

import babel.dates
import babel.numbers
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl
from whylift.attribution.ids import ids_in
from whylift.data.keys import hash_ids
from whylift.data.table import as_table

AMOUNTS = [1000.5 + 1313.25 * index for index in range(-5, 40)]
LOCALES = "en_US en_GB en_IN en_ZA de_DE de_CH fr_FR es_ES pt_BR it_IT nl_NL pl_PL cs_CZ sv_SE da_DK hu_HU ru_RU tr_TR"


@pytest.fixture
def read_cells(tmp_path):
    def read_column(cells, separator=",", other="x", **options):
        pl.DataFrame({"a": cells, "b": other}).write_csv(tmp_path / "t.csv", separator=separator)
        return wl.read_table(tmp_path / "t.csv", **options)["a"].to_list()

    return read_column


@pytest.mark.parametrize("locale", [*LOCALES.split(), "id_ID", "ms_MY", "ro_RO", "uk_UA", "zh_CN", "ja_JP", "he_IL"])
@pytest.mark.parametrize("format_type", ["standard", "accounting"])
def test_amounts_in_a_locales_currency_format_are_numbers(read_cells, locale, format_type):
    currency = babel.numbers.get_territory_currencies(locale[-2:], date(2025, 1, 1))[0]
    options = {"locale": locale, "format_type": format_type, "currency_digits": False}
    assert read_cells([babel.numbers.format_currency(amount, currency, **options) for amount in AMOUNTS]) == AMOUNTS


@pytest.mark.parametrize("template", ["{} EUR", "USD {}", "NGN{}", "{}元", "Rs. {}", "{} kg"])
def test_a_currency_code_or_a_unit_beside_each_amount_is_dropped(read_cells, template):
    assert read_cells([template.format(abs(amount)) for amount in AMOUNTS]) == list(map(abs, AMOUNTS))


@pytest.mark.parametrize("locale", [*LOCALES.split(), "zh_CN", "ja_JP"])
@pytest.mark.parametrize("length", ["short", "medium"])
def test_dates_in_a_locales_format_are_dates(read_cells, locale, length):
    days = [date(2026, month, day) for month in range(1, 13) for day in (1, 28)]
    assert read_cells([babel.dates.format_date(day, length, locale) for day in days]) == days


@pytest.mark.parametrize(
    "cell",
    [
        "31JAN2026:15:00:00",
        "31-JAN-26 03.00.00.000000 PM",
        "2026-01-31-15.00.00.000000",
        "2026. 1. 31. 15:00",
        "January 31st, 2026 3:00 PM",
        "Sat, 31 Jan 2026 15:00:00 GMT",
        "Sat Jan 31 15:00:00 UTC 2026",
        "Sat Jan 31 2026 16:00:00 GMT+0100 (Central European Standard Time)",
        "2026-01-31 15:00:00.000000 UTC",
        "2026-01-31 07:00:00 PST",
        "2026-01-31 10:00:00 America/New_York",
        "2026-01-31T16:00+01:00[Europe/Paris]",
        "2026-01-31 20:30:00+05:30",
        "2026-01-31 07:00:00.000 -0800",
        "2026-01-31 15:00 IST",  # India, Israel or Ireland: the time stays as written
    ],
)
def test_times_are_converted_to_utc(read_cells, cell):
    assert read_cells([cell]) == [datetime(2026, 1, 31, 15)]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("cells", [["1.250", "980"], ["1.250 €", "2.300 €"]])
def test_dots_that_may_group_thousands_are_never_read_as_decimals(read_cells, cells, separator):
    with pytest.raises(wl.InputError, match="--decimal"):
        read_cells(cells, separator)
    assert read_cells(cells, separator, decimal=",")[0] == 1250


def test_one_padded_integer_does_not_turn_amounts_into_codes(read_cells):
    assert read_cells(["05", *map(str, AMOUNTS)]) == [5, *AMOUNTS]


def test_ledger_spellings_of_whole_amounts_and_zero(read_cells):
    assert read_cells(["5278,-", "1'200.–", "3-", "4"]) == [5278, 1200, -3, 4]
    assert read_cells(["$ -", "$5.50"]) == [0, 5.5]
    assert read_cells(["8,772E+02"], ";") == [877.2]


def test_durations_as_pandas_writes_them_equal_the_typed_ones():
    durations = pd.Series(pd.to_timedelta(range(-200_000, 900_000, 12_345), unit="s"))
    typed, text = (as_table({"a": column}) for column in (durations, durations.astype(str)))
    assert text.infer("a")[1].tolist() == text.numbers("a").tolist() == typed.numbers("a").tolist()


def test_a_missing_marker_leaves_a_workbooks_numbers_typed(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["a", 1.125, 2, "n/a", 2.375])
        book.worksheets()[0].write_column(0, 1, "bxxxx")
    assert wl.read_table(tmp_path / "t.xlsx")["a"].to_list() == [1.125, 2, None, 2.375]


def test_other_columns_settle_the_decimal_mark(read_cells):
    assert read_cells(["1.250", "980"], "\t", other="0,35") == [1250, 980]
    assert read_cells(["1.125", "2"], other="0.35") == [1.125, 2]
    assert read_cells(["1.250", "2.300"]) == [1.25, 2.3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{amount} {'EUR' if index % 2 else 'USD'}" for index, amount in enumerate(AMOUNTS)], "mixes the units"),
        ([f"{amount}{' k' * (index % 2)}" for index, amount in enumerate(AMOUNTS)], "mixes the units"),
        ([f"{amount}K" for amount in AMOUNTS], "is not a number"),
        ([*map(str, AMOUNTS), *["unknown"] * 1000], '"unknown" is not a number'),
        ([*(f"{year}-01-31" for year in range(1980, 2026)), *["never"] * 100], '"never" is not a date'),
        ([f"2026-01-31 10:{minute:02} XYZ" for minute in range(60)], "is not a date"),
    ],
)
def test_mostly_distinct_numbers_or_dates_never_become_a_category(read_cells, cells, message):
    with pytest.raises(wl.InputError, match=message):
        read_cells(cells)
    assert read_cells(cells, categorical=["a"]) == cells


@pytest.mark.parametrize(
    "template",
    [
        "R{}",
        "Store {}",
        "10.0.{}.1",
        "555 123 40{:02}",
        "+49 151 234 1{:02}",
        "123456{:02}Z",
        "{} Elm Road",
        "2026-01-31-00{:02}",
        "TOP-1{}",
        "I{}.1",
    ],
)
def test_codes_stay_text(read_cells, template):
    cells = list(map(template.format, range(50)))
    assert read_cells(cells) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"],
        ["18-24", "25-34"],
        ["f", "f"],
        ["March 2025", "Spring 2025", "May 2025"] * 5,
        ["10.1.12", "10.2.13"],
    ],
)
def test_labels_that_resemble_other_types_stay_text(read_cells, cells):
    assert read_cells(cells) == cells


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.decimals(-(10**9), 10**9, places=4), min_size=1, max_size=5))
def test_a_percentage_is_the_float_of_its_fraction(fractions):
    table = as_table({"a": [f"{fraction * 100:f}%" for fraction in [Decimal("0.0001"), *fractions]]})
    assert table.numbers("a")[1:].tolist() == list(map(float, fractions))


@pytest.mark.parametrize("variant", ["Store\xa01", "Store 1\u200b", "\ufeffStore 1", "Store 1\0"])
def test_an_invisible_character_makes_no_second_id(variant):
    table = as_table({"id": [variant, "Store 1", "Store\xa02"]})
    hashes = hash_ids(table.series("id"))[0]
    assert hashes[0] == hashes[1] != hashes[2]
    assert table.labels("id", exact=True).names == ["Store 1", "Store\xa02"]
    assert ids_in(table, "id").to_list() == ["Store 1", "Store 1", "Store\xa02"]
