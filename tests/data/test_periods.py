from datetime import date, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import whylift as wl
from whylift.data.periods import read_periods
from whylift.data.table import as_table


def read_times(labels):
    periods = read_periods(as_table({"period": labels}), "period")
    periods.validate_spacing("period")
    return periods.times[periods.row_period]


@pytest.mark.parametrize("year", [2020, 2025, 2026])
@pytest.mark.parametrize("code", ["%G-W%V", "%GW%V", "%G%V", "%G-%V", "%Y%m%d", "%Y-%m-%d"])
def test_weeks_are_seven_days_apart_across_new_year(year, code):
    weeks = [0, 1, 2, 3, 4, 5, 7, 8]
    mondays = [date.fromisocalendar(year, 49, 1) + timedelta(weeks=week) for week in weeks]
    np.testing.assert_allclose(read_times([monday.strftime(code) for monday in mondays]), weeks)


@pytest.mark.parametrize(
    "labels",
    [
        [202611, 202612, 202701, 202702],
        [202611.0, 202612.0, 202701.0, 202702.0],
        [202652, 202653, 202701, 202702],
        [202609, 202612, 202703, 202706],
        [20263, 20264, 20271, 20272],
        [20261231, 20270131, 20270228, 20270331],
        [2026.5, 2026.75, 2027.0, 2027.25],
        [202598, 202599, 202600, 202601],
        [date(2026, 12, 1), date(2027, 1, 1), date(2027, 2, 1), date(2027, 3, 1)],
        ["2026Q3", "2026Q4", "2027Q1", "2027Q2"],
        ["2026H1", "2026H2", "2027H1", "2027H2"],
        ["2026M11", "2026M12", "2027M1", "2027M2"],
    ],
    ids=str,
)
def test_consecutive_periods_are_evenly_spaced(labels):
    np.testing.assert_allclose(read_times(labels), [0, 1, 2, 3])


def test_an_absent_week_53_is_a_gap():
    np.testing.assert_allclose(read_times(["2026-W51", "2026-W52", "2027-W01", "2027-W02"]), [0, 1, 3, 4])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([202603, 202604, 202701, 202702], 'months or quarters.*"202604" to "202701"'),
        ([20261, 20262, 20271, 20272], "quarters or half-years"),
        ([202651, 202652, 202701, 202702], "ISO weeks or 52-week years"),
        ([2026.3, 2026.4, 2027.1, 2027.2], "plain numbers or quarters"),
        ([20091, 20092, 20101, 20102], "quarters or half-years"),
        (["2025-W52", "2025-W53", "2026-W01"], '"2025-W53" is no ISO week, and may be a partial week or a full one'),
        (["2025-W52", "2026-W00", "2026-W01"], '"2026-W00" is no ISO week'),
    ],
    ids=str,
)
def test_ambiguous_codes_name_both_readings(labels, message):
    with pytest.raises(wl.InputError, match=message):
        read_times(labels)


def test_ambiguous_spacing_stops_analyze_but_not_did_which_needs_only_the_order():
    panel = wl.datasets.simulate_panel(100, 6, before=3, after=1).long()
    coded = panel.with_columns(panel["period"].replace({0: 202603, 1: 202604, 2: 202701, 3: 202702}))
    roles = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}
    assert wl.did(coded, **roles).effect == wl.did(panel, **roles).effect
    with pytest.raises(wl.InputError, match="months or quarters"):
        wl.analyze(coded, features="x0", **roles)


@pytest.mark.parametrize(
    "labels",
    [
        ["Nov 2025", "Dec 2025", "Jan 2026", "Mar 2026"],
        ["November 2025", "December 2025", "January 2026", "March 2026"],
        ["11/2025", "12/2025", "01/2026", "03/2026"],
        ["Q3 2024", "Q4 2024", "Q1 2025", "Q3 2025"],
        ["3Q24", "4Q24", "1Q25", "3Q25"],
        ["FY24 Q3", "FY24 Q4", "FY25 Q1", "FY25 Q3"],
        ["H1 2024", "H2 2024", "H1 2025", "H1 2026"],
        ["Week 8", "Week 9", "Week 10", "Week 12"],
        ["Week-8", "Week-9", "Week-10", "Week-12"],
        ["T-1", "T0", "T1", "T3"],
        [timedelta(days=days) for days in (-7, 0, 7, 21)],
        [time(hour) for hour in (8, 9, 10, 12)],
        pd.Series(pd.period_range("2025-12-15", periods=5, freq="W").delete(3)),
        pd.Series(["Nov 2025", "Dec 2025", "Jan 2026", "Mar 2026"], dtype="category"),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_any_spelling_or_type_with_an_order_gives_the_periods(labels):
    np.testing.assert_allclose(read_times(labels), [0, 1, 2, 4])


def test_an_ordered_category_gives_its_order():
    order, labels = ["before", "launch", "after"], ["after", "before", "launch"]
    ordered = pd.Series(pd.Categorical(labels, order, ordered=True))
    for column in (ordered, pl.Series(labels, dtype=pl.Enum(order)), pa.chunked_array([pa.array(ordered)])):
        assert read_times(column).tolist() == [2, 0, 1]
    with pytest.raises(wl.InputError, match="no clear order"):
        read_times(labels)
