import json

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.datasets import simulate

ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*"}


@pytest.mark.parametrize("effect", ["none", "flat"])
def test_without_differences_targeting_is_unproven(effect):
    results = [wl.analyze(simulate(2000, 6, effect=effect, random_state=n).columns(), **ROLES) for n in range(20)]
    assert sum("targeting is unproven" in repr(result) and not result.targeting_proven for result in results) >= 18
    treated = [result.scores["recommended"].mean() for result in results]
    assert treated.count(effect == "flat") >= 18


def test_an_offer_that_only_harms_goes_to_nobody_unless_less_is_better():
    data = simulate(4000, 6, effect="flat")
    harmful = data.columns() | {"y": -data.y}
    result = wl.analyze(harmful, randomized=True, **ROLES)
    assert (result.gain.value, result.summary["decision"]["statement"]) == (0, "Treat nobody.")
    assert wl.analyze(harmful, randomized=True, value=-1, **ROLES).scores["recommended"].min() == 1


def test_targeting_keeps_the_budget_and_its_promise(campaign, campaign_roles):
    result = wl.analyze(campaign, cost=2, value=30, budget=7001, id="customer", **campaign_roles)
    chosen = campaign.filter(result.scores["recommended"] == "coupon")
    assert result.targeting_proven
    assert len(chosen) == 3500
    assert result.gain.low < (30 * chosen["true_effect"] - 2).sum() < result.gain.high
    assert result.scores["customer"].equals(campaign["customer"])
    assert "orders_last_year is" in result.summary["responses"]["coupon"]["segments"][0]["description"]


def test_when_all_benefit_unequally_targeting_pays_only_if_rationed():
    data = simulate(10_000, 6, effect="steps")
    better = data.columns() | {"y": data.y + 2 * data.treatment}
    free, cheap = (wl.analyze(better, randomized=True, cost=cost, **ROLES) for cost in (None, 0.01))
    assert (free.targeting_proven, cheap.targeting_proven) == (True, False)
    assert cheap.summary["targeting"]["effects_differ"]
    assert free.scores["recommended"].min() == cheap.scores["recommended"].min() == 1


def test_mixing_constant_offers_under_a_budget_is_not_targeting(random):
    arm = random.integers(0, 3, 30_000)
    data = {"x": random.random(30_000), "treatment": arm, "y": np.array([0, 2, 4.5])[arm] + random.normal(size=30_000)}
    result = wl.analyze(data, randomized=True, cost={1: 0.5, 2: 2}, budget=36_000, **ROLES)
    assert not result.targeting_proven
    assert np.array([0, 0.5, 2])[result.scores["recommended"]].sum() <= 36_000


def test_each_row_gets_its_own_best_arm(random):
    x, arm = random.normal(size=15_000), random.choice(["none", "邮件", "短信"], 15_000)
    y = np.select([arm == "邮件", arm == "短信"], [x, -x]) + random.normal(size=15_000)
    scores = wl.analyze({"x": x, "treatment": arm, "y": y}, cost=0.5, **ROLES).scores
    assert np.mean(scores["recommended"].to_numpy() == np.select([x > 0.5, x < -0.5], ["邮件", "短信"], "none")) > 0.93


def test_later_dates_are_held_out_and_expose_a_pattern_that_ended(random):
    data = simulate(12_000, 6, effect="none")
    day = np.datetime64("2026-01-01") + random.integers(0, 100, 12_000)
    early = day < np.datetime64("2026-03-02")
    table = data.columns() | {"day": day, "y": data.y + early * data.treatment * data.X[:, 0]}
    by_date = wl.analyze(table, randomized=True, holdout_by="day", **ROLES)
    assert day[by_date.scores["held_out"]].min() > day[~by_date.scores["held_out"]].max()
    assert not by_date.targeting_proven
    assert wl.analyze(table, randomized=True, **ROLES).targeting_proven


def test_clusters_are_held_out_whole():
    table = simulate(3000, 6).columns() | {"home": np.arange(3000) // 3}
    held = wl.analyze(table, cluster="home", **ROLES).scores["held_out"].to_numpy().reshape(-1, 3)
    assert (held == held[:, :1]).all()
    assert held.mean() == pytest.approx(0.4, abs=0.01)


def test_without_overlap_the_answer_is_for_the_rows_that_have_it(random):
    x = random.random(6000)
    treatment = ((x > 0.7) | (random.random(6000) < 0.5)) * 1
    result = wl.analyze(
        {"x": x, "treatment": treatment, "y": treatment * (1 + 5 * (x > 0.7)) + random.normal(size=6000)}, **ROLES
    )
    assert result.effects[1].value == pytest.approx(1, abs=0.12)
    assert result.summary["population_share"] == pytest.approx(0.7, abs=0.03)
    assert result.scores.filter(~pl.col("supported"))["recommended"].max() == 0
    assert "too little overlap" in repr(result)


def test_scores_come_back_in_the_callers_kind_with_a_row_for_each(campaign, campaign_roles):
    frame = campaign.head(1500).to_pandas().set_axis(range(5000, 6500))
    frame.loc[5003, "bought"] = None
    result = wl.analyze(
        frame, **campaign_roles | {"outcome": ["bought", "age"], "blank_outcome": "missing"}, model="forest"
    )
    assert result.scores.index.equals(frame.index)
    assert (result.scores["low"] < result.scores["effect"]).all()
    assert list(result.effects_by_outcome) == ["bought", "age"]
    dropped = wl.analyze(frame, **campaign_roles)
    assert (dropped.summary["rows"], len(dropped.scores.dropna())) == (1499, 1500)


def test_the_smallest_table_gets_a_whole_report(random, tmp_path):
    wl.analyze({"x": random.random(10), "treatment": np.arange(10) % 2, "y": random.random(10)}, **ROLES).save(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["targeting"]["proven"] is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": -1}, "--cost is -1"),
        ({"cost": {"x": 1}}, "not an arm"),
        ({"budget": -5}, "--budget is -5"),
        ({"cost": 2}, "give --value"),
        ({"holdout": 40}, "--holdout is 40"),
    ],
)
def test_bad_stakes_are_named(campaign, campaign_roles, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.analyze(campaign, **campaign_roles, **options)


def test_holding_out_by_date_keeps_the_date_as_a_confounder(random):
    day = random.integers(0, 100, 8000)
    treatment = (random.random(8000) < 0.2 + 0.006 * day) * 1
    data = {"day": day, "x": random.random(8000), "treatment": treatment, "y": day / 20 + random.normal(size=8000)}
    assert wl.analyze(data, **ROLES | {"features": "*"}, holdout_by="day").effects[1].value == pytest.approx(
        0, abs=0.08
    )


@pytest.mark.parametrize("skew", [{"holdout_by": "day"}, {"weight": "weight"}])
def test_the_promise_is_for_a_plan_within_budget(random, skew):
    day, treatment = np.arange(20_000), random.integers(0, 2, 20_000)
    x = (day / 20_000 + random.random(20_000)) / 2
    data = {"x": x, "day": day, "weight": 1 + 9 * (x > 0.7), "treatment": treatment}
    result = wl.analyze(
        data | {"y": 4 * x * treatment + random.normal(size=20_000)}, cost=1, value=1, budget=2000, **ROLES, **skew
    )
    assert 4000 < result.gain.value < 6000  # 2,000 offers can gain at most 3 each
