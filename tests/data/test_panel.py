import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.data.panel import as_units, read_panel
from whylift.data.roles import Roles
from whylift.data.study import open_table

ROLES = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}


def estimate_by_did(table, **options):
    return wl.did(table, **ROLES, **options).effect


def estimate_by_analyze(table, features="x", **options):
    return wl.analyze(table, **ROLES, features=features, **options).effects[True]


for_each_estimator = pytest.mark.parametrize("estimate", [estimate_by_did, estimate_by_analyze])


def simulate_purchases(random, starts, period_count, rates, stop=99, unit_count=1200):
    """A complete panel. Treatment moves the purchase probability between `rates`; a purchase averages 20."""
    unit, period = np.indices((unit_count, period_count)).reshape(2, -1)
    treated = (period >= random.choice([*starts, 99], unit_count)[unit]) & (period < stop)
    spend = (random.random(len(unit)) < np.where(treated, rates[1], rates[0])) * random.gamma(4, 5, len(unit))
    feature = random.normal(size=unit_count)[unit]
    return pl.DataFrame({"unit": unit, "period": period, "treated": treated, "y": spend, "x": feature})


@for_each_estimator
@pytest.mark.parametrize("rates", [(0.4, 0.6), (0.8, 0.95)], ids=["mostly absent", "absent by treatment"])
def test_absent_rows_that_may_be_zeros_require_blank_outcome(random, estimate, rates):
    log = simulate_purchases(random, [4], 8, rates).filter(pl.col("y") > 0)
    with pytest.raises(wl.InputError, match=r"blank or has no row.*--blank-outcome zero"):
        estimate(log)
    effect = estimate(log, blank_outcome="missing")
    assert abs(effect.value) < 3 * effect.se


@for_each_estimator
@pytest.mark.parametrize("stop", [99, 14])
def test_absent_rows_as_zeros_give_the_result_of_the_complete_panel(random, estimate, stop):
    complete = simulate_purchases(random, [6], 16, (0.6, 0.8), stop)
    expected, actual = estimate(complete), estimate(complete.filter(pl.col("y") > 0), blank_outcome="zero")
    assert actual.value == pytest.approx(expected.value, abs=0.3 * expected.se)
    assert abs(actual.value - 4) < 3 * actual.se


def test_blank_treatments_of_a_left_join_are_inferred_like_absent_rows(random):
    complete = simulate_purchases(random, [6], 16, (0.6, 0.8))
    joined = complete.with_columns(pl.when(pl.col("y") > 0).then(pl.col("treated", "y")))
    log = complete.filter(pl.col("y") > 0)
    assert estimate_by_did(joined, blank_outcome="zero") == estimate_by_did(log, blank_outcome="zero")


@pytest.mark.parametrize(("starts", "period_count"), [([4], 6), ([4, 5, 6], 20)], ids=["group", "start"])
def test_absent_rows_that_hide_the_treatment_are_refused(random, starts, period_count):
    complete = simulate_purchases(random, starts, period_count, (0.4, 0.6))
    with pytest.raises(wl.InputError, match='"treated" is undetermined'):
        estimate_by_did(complete.filter(pl.col("y") > 0), blank_outcome="zero")
    with_blanks = complete.with_columns(pl.col("y").replace(0, None))
    assert estimate_by_did(with_blanks, blank_outcome="zero") == estimate_by_did(complete)


@for_each_estimator
def test_a_feature_missing_in_the_first_period_still_adjusts(random, estimate):
    feature = random.normal(size=600)
    unit, period = np.indices((600, 5)).reshape(2, -1)
    treated = (feature + random.logistic(size=600) > 0)[unit] & (period == 4)
    outcome = 2 * treated + feature[unit] * (period == 4) + 0.5 * random.normal(size=len(unit))
    complete = pl.DataFrame({"unit": unit, "period": period, "treated": treated, "y": outcome, "x": feature[unit]})
    effect = estimate(complete.with_columns(pl.when(pl.col("period") > 0).then("x")), features="x")
    assert effect == estimate(complete, features="x")
    assert abs(effect.value - 2) < 3 * effect.se


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, 1, 2, None, None, 3, None, 4, 5, None, None, 6], [1, None, 4, None]),
        ([None, 1, 1, None, None, 3, None, 4, 4, None, None, 6], [1, 3, 4, 6]),
        ([None, None, 2, None, None, 3, None, None, 5, None, None, 6], [None] * 4),
        (["NA", "a", "b", "c", "d", "e", "", "f", "g", None, "h", "i"], ["a", "c", "f", "h"]),
    ],
    ids=["time-varying", "constant within units", "recorded only after treatment", "labels"],
)
def test_a_feature_takes_its_earliest_value_that_treatment_cannot_have_changed(values, expected):
    unit, period = np.indices((4, 3)).reshape(2, -1)
    table = pl.DataFrame({"unit": unit, "period": period, "treated": (unit < 2) & (period == 2), "y": 0, "x": values})
    panel = read_panel(*open_table(table, Roles.of("treated", "y", unit="unit", time="period", features="x")))
    assert panel.build_unit_table().series("x").to_list() == expected


@pytest.mark.parametrize(
    ("estimate", "starts", "options"),
    [
        (estimate_by_analyze, [3, 4, 99] * 100, {}),
        (estimate_by_did, [3, 4, 99] * 100, {"features": "x", "cluster": "region"}),
        (estimate_by_did, [3, 4] + [99] * 10, {}),
    ],
    ids=["analyze", "cohorts", "synthetic"],
)
def test_results_do_not_depend_on_row_order(random, estimate, starts, options):
    unit, period = np.indices((len(starts), 6)).reshape(2, -1)
    feature = random.normal(size=len(starts))[unit]
    outcome = np.abs(feature) * period + random.normal(size=len(unit))
    table = pl.DataFrame({"unit": unit, "period": period, "treated": period >= np.array(starts)[unit], "y": outcome})
    table = table.with_columns(unit=pl.format("store {}", "unit"), x=feature, region=unit % 40)
    assert estimate(table.sample(fraction=1, shuffle=True, seed=1), **options) == estimate(table, **options)


def build_tracks(table):
    table, roles = open_table(table, Roles.of("treated", "y", unit="unit", time="period", features="x"))
    return as_units(read_panel(table, roles), roles, seed=0)[1]


def test_controls_get_the_gaps_around_the_start_that_treated_units_have(random):
    unit, period = np.indices((6000, 8)).reshape(2, -1)
    table = pl.DataFrame({"unit": unit, "period": period, "treated": (unit < 3000) & (period >= 4), "y": 0, "x": 1})
    (track,) = build_tracks(table.filter((random.random(len(table)) > 0.3) | (period == 7)))
    for cells in (track.before, track.after, track.start[:, None] == np.arange(8)):
        np.testing.assert_allclose(cells[3000:].mean(axis=0), cells[:3000].mean(axis=0), atol=0.04)


def test_controls_get_the_start_of_treated_units_with_similar_features(random):
    feature = random.normal(size=2000)
    start = np.where(np.abs(feature) > 1, 3, 5)
    unit, period = np.indices((2000, 7)).reshape(2, -1)
    treated = (unit < 1000) & (period >= start[unit])
    (track,) = build_tracks({"unit": unit, "period": period, "treated": treated, "y": 0 * unit, "x": feature[unit]})
    assert np.mean(track.start[1000:] == start[1000:]) > 0.95
