"""Exported rules give each row the arm that Python does, or fail."""

import json
import sqlite3
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from html import unescape
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import psycopg
import pymysql
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

import whylift as wl
from whylift.data.arms import Arms
from whylift.data.encoding import fit_encoder
from whylift.data.table import as_table
from whylift.decisions.cuts import orderings
from whylift.decisions.rules import OneOf, Range, Rules, Split
from whylift.decisions.sql.dialects import DIALECTS
from whylift.decisions.thresholds import choose_thresholds

ROW_COUNT = 400
AWKWARD_NAME = 'it\'s "a" `b` [c] \\ %s; -- É 名'
LABELS = [
    "O'Brien",
    'say "hi"',
    "a\\b",
    "a\\",
    "école",
    "ecole",
    "Straße",
    "strasse",
    "北京",
    "ΟΔΟΣ",
    "Иван",
    "🙂",
    "🙃",
]
LABELS += ["İzmir", "${env:x}", "tab\there", "line\nbreak", "%_", "'; drop table customers; --"]
ARMS = Arms("none", ("10% o'ff \\ é 🙂 ", "${x}\n"))
CATEGORICAL = ("integer code", "float code", "decimal code", "date code")
QUERY_ERRORS = (sqlite3.Error, duckdb.Error, psycopg.Error, pymysql.Error)


def make_columns():
    random = np.random.default_rng(0)
    draws, integers = random.random(ROW_COUNT), random.integers(0, 20, ROW_COUNT)
    cents, is_true = random.integers(-300_000, 300_000, ROW_COUNT), pl.Series(draws > 0.5)
    amounts = [f"{abs(value) / 100:,.2f}" for value in cents]
    # Six days around New Year, so that many rows are within hours of each threshold.
    times = pl.Series([datetime(2023, 12, 29) + timedelta(days=6 * draw) for draw in draws])
    instants = times.dt.replace_time_zone("UTC")
    dates = pl.Series(np.datetime64("1995-01-01") + random.integers(0, 11_000, ROW_COUNT))
    variants = [variant for label in LABELS for variant in (label, f" {label.upper()}  ")]
    columns = {
        AWKWARD_NAME: [*variants[:38] * 10, *[""] * 20],
        "Select": integers,
        "float32": pl.Series(integers / 10, dtype=pl.Float32),
        "with NaN": np.where(integers < 3, np.nan, draws * 1e-7),
        "decimal": pl.Series([Decimal(int(value)) / 100 for value in cents], dtype=pl.Decimal(18, 2)),
        "integer code": integers % 5 * 10_000_001,
        "float code": pl.Series(np.array([0.1, 2, 3e7, 1e-5])[integers % 4], dtype=pl.Float32),
        "decimal code": pl.Series([Decimal(int(value % 4)) / 2 for value in integers], dtype=pl.Decimal(18, 2)),
        "date code": np.datetime64("2024-01-13") + integers % 4,
        "yes or no": np.where(is_true, "Yes", "No"),
        "boolean": is_true,
        "t or f": np.where(is_true, "t", "f"),
        "zero or one": is_true.cast(pl.Int64),
        "text number": np.where(integers < 4, np.array(["NA", "", "\\N", "-"])[integers % 4], cents.astype(str)),
        "dollars": [f"${text}" if value > 0 else f"(${text})" for text, value in zip(amounts, cents, strict=True)],
        "euros": [f"{text.replace(',', ' ').replace('.', ',').replace(' ', '.')} €" for text in amounts],
        "trailing minus": [text + "-" * int(value < 0) for text, value in zip(amounts, cents, strict=True)],
        "percent": [f"{value}%" for value in integers],
        "date": dates,
        "timestamp": times,
        "timestamptz": instants.dt.convert_time_zone("Asia/Tokyo"),
        "ISO offset": instants.dt.convert_time_zone("Asia/Kolkata").dt.strftime("%Y-%m-%dT%H:%M:%S%:z"),
        "short offset": instants.dt.convert_time_zone("America/St_Johns").dt.strftime("%Y-%m-%d %H:%M:%S%.3f %z"),
        "ISO UTC": times.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
        "day first": np.where(integers < 2, "NULL", dates.dt.strftime("%d.%m.%Y")),
        "month first": times.dt.strftime("%-m/%-d/%Y %-I:%M %p"),
        "month name": dates.dt.strftime("%B %-d, %Y"),
        "month only": dates.dt.strftime("%b %Y"),
        "zone abbreviation": instants.dt.convert_time_zone("America/New_York").dt.strftime("%Y-%m-%d %H:%M %Z"),
        "short year": dates.dt.strftime("%d-%b-%y"),
        "Chinese date": dates.dt.strftime("%Y年%-m月%-d日"),
    }
    is_null = pl.Series(random.random(ROW_COUNT) < 0.1)
    return pl.DataFrame(columns).select(pl.when(~is_null).then(pl.all()).name.keep())


def make_rules(frame, name):
    """Rules with two of the tests that the search could choose for the column."""
    table, rows = as_table(frame), np.arange(len(frame))
    (feature,) = fit_encoder(table, [name], CATEGORICAL)[0].features
    rising, *_, falling = 2 * orderings(feature, table, name, rows, np.random.default_rng(0).random((len(rows), 1)))
    first, second = (np.unique(ordering.codes)[:-1] for ordering in (rising, falling))
    inner = Split(falling.test(int(second[len(second) // 3])), 2, 0)
    root = Split(rising.test(int(first[len(first) // 3])), 1, inner)
    return Rules(ARMS, root).record_sources(table, {name: name})


def compute_arms(rules, frame):
    return [rules.arms.all[index] for index in rules.choose(as_table(frame))]


def list_dialects(database):
    return [database.dialect, *[None] * (database.dialect in ("duckdb", "sqlite"))]


def assert_same_arms(database, rules_by_name, frame):
    for dialect in list_dialects(database):
        results = database.select_columns(*(rules.to_sql(dialect) for rules in rules_by_name.values()))
        for (name, rules), result in zip(rules_by_name.items(), results, strict=True):
            expected = compute_arms(rules, frame)
            assert len(set(expected)) > 1, name
            assert result == expected, name


def get_query_errors(database):
    if database.dialect == "spark":
        return pytest.importorskip("pyspark.errors").PySparkException
    return QUERY_ERRORS


@pytest.fixture(scope="module")
def frame():
    return make_columns()


@pytest.fixture(scope="module")
def rules_by_name(frame):
    return {name: make_rules(frame, name) for name in frame.columns}


@pytest.fixture(scope="module")
def training_data():
    random = np.random.default_rng(1)
    age, city = random.integers(18, 80, 3000), random.choice(["École", "ecole", "O'Brien\\"], 3000)
    treated = random.random(3000) < 0.5
    outcome = treated * np.where((age > 40) & (city != "ecole"), 2, -2) + random.normal(size=3000)
    return pl.DataFrame({"age": age, "city": city, "treated": treated, "outcome": outcome})


@pytest.fixture(scope="module")
def tree(training_data):
    return wl.PolicyTree().fit(
        training_data["age", "city"], training_data["outcome"], treatment=training_data["treated"]
    )


def test_rules_match_python_on_every_column_type(database, frame, rules_by_name):
    database.load_table(frame)
    assert_same_arms(database, rules_by_name, frame)


def test_a_fitted_tree_matches_decide(database, tree, training_data):
    rows = training_data.head(300)
    database.load_table(rows)
    expected = tree.decide(rows)["recommended"].to_list()
    assert set(expected) == {False, True}
    assert database.select_columns(tree.to_sql(dialect=database.dialect)) == [expected]


def test_each_label_matches_only_its_own_spellings(database):
    variants = (str, str.upper, str.title, "{} ".format, "{}\t".format, "{}\xa0".format)
    rows = pl.DataFrame({"label": [variant(label) for label in [*LABELS, "izmir", "οδοσ"] for variant in variants]})
    database.load_table(rows)
    tests = {label: OneOf.from_spellings("label", [label], [label]) for label in LABELS}
    assert_same_arms(database, {label: Rules(ARMS, Split(test, 1, 0)) for label, test in tests.items()}, rows)


def test_rules_fitted_on_text_match_typed_columns(database, frame, rules_by_name):
    """The training file was an export, and the database has the original types."""
    table = as_table(frame)
    numbers = {name: pl.Series(table.numbers(name)).fill_nan(None) for name in ("dollars", "euros", "percent")}
    dates = dict.fromkeys(("day first", "month name", "short year"), frame["date"])
    typed = pl.DataFrame(numbers | dates | {"ISO offset": frame["timestamptz"], "t or f": frame["boolean"]})
    typed = typed.with_columns(pl.col("percent").cast(pl.Float32), pl.col("euros").cast(pl.Decimal(18, 3)))
    database.load_table(typed, {"t or f": "BIT(1)"} if database.dialect == "mysql" else {})
    assert_same_arms(
        database, {name: rules_by_name[name] for name in typed.columns}, typed.with_columns(frame["t or f"])
    )


def test_numeric_and_boolean_arms_keep_their_values(database):
    rows = pl.DataFrame({"x": [0, 1, 2, None]})
    root = Split(Range("x", "number", 0.5), 1, 0)
    database.load_table(rows)
    arms = [Arms(0, (-3,)), Arms(0.1, (1e-7,)), Arms(False, (True,))]
    assert_same_arms(database, {str(pair): Rules(pair, root) for pair in arms}, rows)


def test_unexpected_text_and_absent_columns_fail_the_query(database, rules_by_name):
    cells = {"Select": "1,200", "dollars": "12 apples", "date": "03/04/2020", "month name": "Mai 3, 2020"}
    cells |= {"timestamp": "2024-01-01 10:00:00 Mars/Olympus", "day first": "03.04.2020 10:00+02"}
    database.load_table(pl.DataFrame([cells]))
    for dialect in list_dialects(database):
        for name in [*cells, AWKWARD_NAME]:
            expression = rules_by_name[name].to_sql(dialect)
            with pytest.raises(get_query_errors(database)):
                database.select_columns(expression)


@pytest.mark.parametrize(
    "database", ["postgres", "mysql", pytest.param("spark", marks=pytest.mark.xdist_group("spark"))], indirect=True
)
def test_the_default_dialect_is_a_syntax_error_elsewhere(database, tree, training_data):
    database.load_table(training_data.head(5))
    for expression in (tree.to_sql(), Rules(ARMS, 1).to_sql()):
        with pytest.raises(get_query_errors(database), match=r"(?i)syntax"):
            database.select_columns(expression)


@pytest.mark.parametrize(
    ("database", "statement"),
    [("mysql", "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"), ("postgres", "SET standard_conforming_strings = off")],
    indirect=["database"],
)
def test_literals_do_not_depend_on_the_escaping_mode(database, statement, frame, rules_by_name):
    database.load_table(frame)
    database.execute(statement)
    assert_same_arms(database, {AWKWARD_NAME: rules_by_name[AWKWARD_NAME]}, frame)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_mysql_enum_bit_and_latin1_columns(database):
    rows = pl.DataFrame({"enum": ["30", "10"], "bit": [True, False], "latin1": ["ÉCOLE", "ecole"]})
    database.load_table(rows, {"enum": "ENUM('30', '10')", "bit": "BIT(1)", "latin1": "CHAR(9) CHARACTER SET latin1"})
    tests = [Range("enum", "number", 20.0), Range("bit", "number", 0.5), OneOf("latin1", ("école",), ("école",))]
    assert_same_arms(database, {test.feature: Rules(ARMS, Split(test, 1, 0)) for test in tests}, rows)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "databricks", "hive", "trino", "tsql"])
def test_dialects_without_a_server_parse_and_name_only_their_column(dialect, rules_by_name):
    for name in (AWKWARD_NAME, "euros", "float code", "ISO offset", "short year"):
        expression = sqlglot.parse_one(f"SELECT {rules_by_name[name].to_sql(dialect)}", dialect)
        expected = "EUROS" if (dialect, name) == ("snowflake", "euros") else name
        assert {column.name for column in expression.find_all(sqlglot.exp.Column)} - {"Latin1_General_100_BIN2"} == {
            expected
        }


def test_sql_server_gets_unicode_literals_and_bits(tree):
    expression = tree.to_sql("tsql")
    assert "N'école'" in expression or "N'ecole'" in expression
    assert "CAST(1 AS BIT)" in expression


def test_columns_gives_exact_names(tree):
    expression = tree.to_sql("snowflake", columns={"age": "age_years"})
    assert '"age_years"' in expression
    assert '"CITY"' in expression
    with pytest.raises(wl.InputError, match='got "agee"'):
        tree.to_sql(columns={"agee": "age"})
    with pytest.raises(wl.InputError, match="letter case"):
        tree.to_sql(columns={"age": "City"})


@given(
    st.lists(st.integers(-5000, 5000), min_size=2, max_size=30, unique=True),
    st.sampled_from([1, 10, 100, 3, 7e9, 1e-3]),
    st.sampled_from([np.float32, np.float64]),
)
def test_thresholds_separate_values_in_single_and_double_precision(numerators, denominator, dtype):
    exact = np.sort(numerators) / denominator
    values = exact.astype(dtype).astype(np.float64)
    points = np.unique([*values[::3], values[-1]])  # the other values are outside the search's sample
    thresholds = choose_thresholds(points, values)
    for threshold, (low, high) in zip(thresholds, pairwise(points), strict=True):
        assert low < threshold < high
        for stored in (exact, values, values.astype(np.float32).astype(np.float64)):
            assert np.array_equal(stored < threshold, values <= threshold)


def test_thresholds_are_round_and_off_the_grid():
    for points, expected in [
        ([1, 2, 10], [1.5, 9.5]),
        ([0.2, 0.4], [0.25]),
        ([0.3, 0.1 + 0.2], []),
        ([0, 1.79e308], [1e308]),
    ]:
        assert choose_thresholds(np.array(points, float), np.array(points, float)) == expected
    dense = 1e9 + np.arange(5000.0)
    (threshold,) = choose_thresholds(dense[[0, -1]], dense)
    assert np.array_equal(dense.astype(np.float32).astype(np.float64) < threshold, dense <= threshold)


@pytest.mark.parametrize(
    ("values", "test", "message"),
    [
        (["１２", "３４"], Range("x", "number", 20.5), "text format of the numbers"),
        (["13/01/2024 23:00:00-05:00"], Range("x", "date", 19_000.0), "text format of the dates"),
        ([datetime(2024, 1, 1)], OneOf("x", ("a",), ("a",)), "timestamps"),
        (["a"], OneOf("x", ("a\0b",), ("a\0b",)), "NUL"),
    ],
)
def test_a_rule_that_sql_cannot_express_raises(values, test, message):
    rules = Rules(ARMS, Split(test, 1, 0)).record_sources(as_table({"x": values}), {"x": "x"})
    with pytest.raises(wl.InputError, match=message):
        rules.to_sql("postgres")


def test_rules_of_earlier_model_files_export(run_default_sql):
    directory = Path(__file__).parents[1] / "storage" / "saved"
    tree, rows = wl.load(directory / "format_2_rules.whylift"), pl.read_csv(directory / "rows.csv")
    expected = pl.read_csv(directory / "format_2_rules.csv")["recommended"].to_list()
    assert run_default_sql(tree.to_sql(), rows) == [expected] * 2
    without_format = replace(tree.rules_, root=Split(Range("joined", "date", 18_900.0), 1, 0))
    assert run_default_sql(without_format.to_sql(), rows) == [compute_arms(without_format, rows)] * 2
    with pytest.raises(wl.InputError, match="time zone"):
        without_format.to_sql("mysql")


def test_an_unknown_dialect_is_refused_before_reading_data(tree, command):
    roles = {"treatment": "t", "outcome": "y", "features": "x"}
    with pytest.raises(wl.InputError, match=r'dialect must be one of "postgres".*got "oracle"'):
        tree.to_sql("oracle")
    with pytest.raises(wl.InputError, match="sql_dialect must be"):
        wl.analyze("absent.csv", sql_dialect="postgresql", **roles)
    with pytest.raises(wl.InputError, match="sql_dialect must be"):
        wl.spark.analyze(None, sql_dialect="", **roles)
    code, output = command("analyze", "absent.csv", "--sql-dialect=db2", *(f"--{k}={v}" for k, v in roles.items()))
    assert code == 2
    assert "--sql-dialect must be" in output


def test_the_report_and_the_summary_name_the_dialect(training_data, tmp_path, command):
    training_data.write_csv(tmp_path / "rows.csv")
    roles = ["--treatment=treated", "--outcome=outcome", "--features=age,city", "--randomized", "--model=boosting"]
    assert command("analyze", tmp_path / "rows.csv", *roles, "--sql-dialect=mysql", "--out", tmp_path / "out")[0] == 0
    rules = json.loads((tmp_path / "out" / "summary.json").read_text())["plans"]["rules"]
    assert (rules["sql_dialect"], rules["sql_error"]) == ("mysql", None)
    assert "`age`" in rules["sql"]
    report = unescape((tmp_path / "out" / "report.html").read_text())
    assert f"As SQL for {DIALECTS['mysql'].title}" in report
    assert rules["sql"] in report


def test_rules_that_sql_cannot_express_do_not_discard_the_analysis(training_data):
    rows = training_data.rename({"age": "${age}"})
    roles = {"treatment": "treated", "outcome": "outcome", "features": "*"}
    result = wl.analyze(rows, randomized=True, model="boosting", sql_dialect="spark", **roles)
    rules = result.summary["plans"]["rules"]
    assert rules["sql"] is None
    assert "as a variable" in rules["sql_error"]
    assert "as a variable" in result._repr_html_()
