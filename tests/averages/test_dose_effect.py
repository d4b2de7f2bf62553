"""A dose's effect is the mean effect of one more unit, which a least-squares slope is not."""

import numpy as np
import pytest

import whylift as wl


def compute_response(dose):
    return np.log1p(dose)


@pytest.fixture(scope="module", params=["count", "amount"])
def dosed(request):
    """The table, and each row's true effect."""
    random = np.random.default_rng(3)
    feature = random.normal(size=12_000)
    dose = random.gamma(2, 2 * np.exp(0.4 * feature))
    dose = random.poisson(dose) if request.param == "count" else dose
    effect = compute_response(dose + 1) - compute_response(dose) if request.param == "count" else 1 / (1 + dose)
    return {
        "x": feature,
        "dose": dose,
        "y": compute_response(dose) + feature + 0.3 * random.normal(size=12_000),
    }, effect


def test_average_effect_is_the_mean_effect_of_one_more_unit(dosed):
    table, effect = dosed
    estimate = wl.average_effect(table, treatment="dose", outcome="y", features="x", dose=True)
    assert abs(estimate.value - effect.mean()) < 3 * estimate.se < 0.1 * effect.mean()


def test_segments_and_units_get_their_own_mean_effect(dosed):
    table, effect = dosed
    is_high = table["x"] > 0
    segments = wl.segment_effects(
        table | {"high": is_high}, treatment="dose", outcome="y", features="x", by="high", dose=True
    )
    expected = [effect[is_high].mean(), effect[~is_high].mean()]
    assert sorted(one.value for one in segments.effects.values()) == pytest.approx(expected, rel=0.08)
    predicted = wl.CausalBoosting(dose=True).fit({"x": table["x"]}, table["y"], treatment=table["dose"]).predict(table)
    assert [predicted[is_high].mean(), predicted[~is_high].mean()] == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize("decimals", [0, 2])
def test_a_dose_that_is_zero_or_large_gets_its_slope_and_passes_the_placebo(random, decimals):
    dose = random.integers(0, 2, 6000) * random.uniform(50, 150, 6000).round(decimals)
    table = {"x": random.normal(size=6000), "dose": dose}
    table["y"] = 0.02 * dose + table["x"] + random.normal(size=6000)
    checks = wl.robustness(table, treatment="dose", outcome="y", features="x", dose=True)
    assert abs(checks.effect.value - 0.02) < 3 * checks.effect.se < 0.004
    assert not checks.placebo.failed
