"""A quantity has one value throughout a report."""

import numpy as np
import pytest

import whylift as wl
from whylift.estimate import rounded
from whylift.report.page import render_report

ROW_COUNT = 8000


def simulate_experiment(heterogeneity):
    random = np.random.default_rng(0)
    x, treatment = random.normal(size=ROW_COUNT), random.integers(0, 3, ROW_COUNT)
    outcome = (treatment > 0) * (4 + treatment + heterogeneity * np.sign(x)) + random.normal(0, 10, ROW_COUNT)
    paid = (treatment > 0) + random.lognormal(1, 1, ROW_COUNT)
    return {"x": x, "t": treatment, "y": outcome, "paid": paid, "current": 2 * (x > -3)}


@pytest.mark.parametrize("heterogeneity", [0, 12])
@pytest.mark.parametrize("options", [{"cost": "paid"}, {"cost": 1, "budget": 3000}, {"cost": 1, "policy": "current"}])
def test_the_headline_agrees_with_the_tables(heterogeneity, options):
    roles = {"treatment": "t", "outcome": "y", "features": ["x"], "randomized": True, "model": "boosting"}
    summary = wl.analyze(simulate_experiment(heterogeneity), value=2, **roles, **options).summary
    decision, plans = summary["decision"], summary["plans"]
    gain = decision["gain"]
    assert decision["targeted"] == plans["held_out"] == bool(heterogeneity)
    assert plans["recommended"] == gain
    assert 2 * summary["outcomes"]["y"]["plan_effect"]["value"] - decision["cost"] == pytest.approx(gain["value"])
    if options["cost"] == "paid":
        cost = summary["outcomes"]["paid"]["plan_effect"]
        assert f"costs of {rounded(decision['cost'], cost['se'])} " in decision["promise"]
    for rival in plans["rivals"]:
        assert rival["gain"]["value"] + rival["lead"]["value"] == pytest.approx(gain["value"], rel=1e-5)
        if rival["kind"] == "all" and decision["affordable"][rival["arm"]] == 1:
            assert rival["gain"] == decision["single_actions"][rival["arm"]]
    assert plans["rivals"][-1]["lead"] == gain
    if heterogeneity:
        untargeted = [rival["gain"] for rival in plans["rivals"] if rival["kind"] in ("shuffled", "none")]
        leads = [gain["value"] - other["value"] for other in (*untargeted, *decision["single_actions"].values())]
        assert any(summary["targeting"]["advantage"]["value"] == pytest.approx(lead, rel=1e-5) for lead in leads)
    assert f"<b>Recommended</b></td><td><b>{rounded(gain['value'], gain['se'])}</b>" in render_report(summary)


def test_a_cost_forecast_that_is_too_low_on_later_rows_is_recalibrated():
    random = np.random.default_rng(0)
    x, treatment, day = random.normal(size=ROW_COUNT), random.integers(0, 2, ROW_COUNT), np.arange(ROW_COUNT) // 80
    unit_cost = np.where(day < 60, 1.0, 2.0)
    data = {"x": x, "t": treatment, "day": day, "paid": treatment * unit_cost * random.gamma(4, 0.25, ROW_COUNT)}
    data["y"] = treatment * 20 * (x > 0) + random.normal(0, 10, ROW_COUNT)
    roles = {"treatment": "t", "outcome": "y", "features": ["x"], "randomized": True, "model": "boosting"}
    result = wl.analyze(data, cost="paid", value=1, budget=3000, holdout_by="day", **roles)
    assert 2 * result.scores["recommended"].sum() == pytest.approx(3000, rel=0.1)
    assert 2 * wl.score(result.model, data, budget=1000)["recommended"].sum() == pytest.approx(1000, rel=0.1)
    assert not any("over the limit" in caution for caution in result.summary["cautions"])


def test_random_picks_do_not_depend_on_the_row_order():
    data, order = simulate_experiment(0), np.random.default_rng(1).permutation(ROW_COUNT)
    roles = {"treatment": "t", "outcome": "y", "features": ["x"], "randomized": True, "model": "boosting"}
    original, shuffled = (
        wl.analyze({name: column[rows] for name, column in data.items()}, budget=3000, **roles).scores["recommended"]
        for rows in (slice(None), order)
    )
    assert (original > 0).sum() == 3000
    assert original.gather(order).equals(shuffled)
