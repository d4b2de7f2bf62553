import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.averages.hidden import HiddenConfounder, bound_confounder_strength


def test_bound_matches_sensemakr_darfur_example():
    """Inputs and expected values are those of the benchmark "1x female" in the test suite of sensemakr."""
    estimate, se, degrees_of_freedom = 0.09731582, 0.02325654, 783
    partial_r2 = np.array([0.00908106519, 0.10903391543])
    bounds = bound_confounder_strength(*(partial_r2 / (1 - partial_r2)))
    assert bounds == pytest.approx((0.00916428668, 0.12464092304), rel=1e-8)
    sensitivity = HiddenConfounder(0.0, 0.0, se * degrees_of_freedom**0.5, [], estimate)
    assert estimate - sensitivity.bias(*bounds) == pytest.approx(0.07522027, rel=1e-6)


def test_bound_never_exceeds_one():
    assert bound_confounder_strength(3.0, 0.5) == (0.99, 1.0)


@pytest.mark.parametrize("treatment_slope", [0.4, 0.9])
def test_benchmark_bias_equals_the_bias_from_an_unobserved_twin(random, treatment_slope):
    observed, unobserved, treatment_noise, outcome_noise = random.normal(size=(4, 30_000))
    dose = treatment_slope * (observed + unobserved) + treatment_noise
    table = {"observed": observed, "dose": dose, "y": 0.5 * (observed + unobserved) + outcome_noise}
    result = wl.robustness(table, treatment="dose", outcome="y", features="observed", dose=True)
    expected_bias = 0.5 * treatment_slope / (1 + treatment_slope**2)
    assert result.hidden.benchmarks[0].bias == pytest.approx(expected_bias, rel=0.06)


@pytest.mark.parametrize("is_dose", [False, True])
def test_robustness_does_not_depend_on_row_order(random, monkeypatch, is_dose):
    monkeypatch.setattr("whylift.averages.robustness.PLACEBO_ROWS", 1000)
    monkeypatch.setattr("whylift.averages.hidden._MOST_ROWS", 1000)
    x, treatment_noise, outcome_noise = random.normal(size=(3, 2000))
    dose = 0.5 * x + treatment_noise
    table = pl.DataFrame({"x": x, "t": dose if is_dose else dose > 0, "y": x + dose + outcome_noise})
    expected, actual = (
        wl.robustness(rows, treatment="t", outcome="y", features="x", dose=is_dose) for rows in (table, table.reverse())
    )
    assert actual.placebo.effect.value == pytest.approx(expected.placebo.effect.value, abs=1e-4)
    assert actual.hidden.benchmarks[0].bias == pytest.approx(expected.hidden.benchmarks[0].bias, rel=1e-4)


def test_robustness_refuses_strata(random):
    table = dict(zip(["x", "t", "site", "y"], random.integers(0, 2, (4, 400)), strict=True))
    with pytest.raises(wl.InputError, match="strata"):
        wl.robustness(table, treatment="t", outcome="y", features="x", strata="site")
