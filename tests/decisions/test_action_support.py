"""The value of actions that a log never takes is refused or bounded."""

import numpy as np
import pytest

import whylift as wl

ROW_COUNT = 8000
ROLES = {"treatment": "t", "outcome": "y", "features": ["x"]}
DESIGNS = {
    "logged": (2, {"logged_odds": "logged"}),
    "logged, three arms": (3, {"logged_odds": "logged"}),
    "logged, three arms, no features": (3, {"logged_odds": "logged", "features": None}),
    "known": (2, {"propensity": "p", "randomized": True}),
    "fitted": (2, {}),
}


def simulate_log(arm_count, excluded_share):
    """Arm 1 adds 1, except where x < `excluded_share`: there it would subtract 1, and is never given."""
    random = np.random.default_rng(0)
    x = random.random(ROW_COUNT)
    propensity = np.ones((ROW_COUNT, arm_count))
    propensity[x < excluded_share, 1] = 0
    propensity /= propensity.sum(axis=1, keepdims=True)
    arm = (random.random((ROW_COUNT, 1)) > propensity.cumsum(axis=1)[:, :-1]).sum(axis=1)
    effect = np.where(x < excluded_share, -1, 1)
    outcome = effect * (arm == 1) + random.uniform(-1.5, 1.5, ROW_COUNT)
    logged = propensity[np.arange(ROW_COUNT), arm]
    return {"x": x, "t": arm, "y": outcome, "logged": logged, "p": propensity[:, 1]}, effect


@pytest.mark.parametrize("design", DESIGNS)
def test_a_policy_of_untried_actions_is_refused(design):
    arm_count, options = DESIGNS[design]
    with pytest.raises(wl.InputError, match=r'never gives such rows \(most often "1"\)'):
        wl.policy_value({1: 1}, simulate_log(arm_count, 0.3)[0], **ROLES | options)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_policy_of_tried_actions_is_valued_on_all_rows(design):
    arm_count, options = DESIGNS[design]
    log, effect = simulate_log(arm_count, 0.3)
    policy = 1 * (log["x"] > 0.5)
    result = wl.policy_value(policy, log, **ROLES | options)
    assert result.rows == ROW_COUNT
    assert result.against_none.value == pytest.approx(np.mean(effect * policy), abs=0.06)
    assert result.against_none.se < 0.03
    assert result.against_all[1].low < np.mean(effect * (policy - 1)) < result.against_all[1].high
    assert result.unsupported_shares == {1: pytest.approx(0.3, abs=0.03)}


@pytest.mark.parametrize("design", ["logged", "logged, three arms", "known"])
def test_a_few_untried_actions_are_bounded(design):
    arm_count, options = DESIGNS[design]
    log, effect = simulate_log(arm_count, 0.035)
    value = wl.policy_value({1: 1}, log, **ROLES | options).value
    assert effect.mean() - 0.15 < value.low < effect.mean() < value.high < effect.mean() + 0.2


@pytest.mark.parametrize("design", ["logged", "known", "fitted"])
def test_overlap_only_values_the_other_rows(design):
    log, _ = simulate_log(2, 0.3)
    result = wl.policy_value({1: 1}, log, overlap_only=True, **ROLES | DESIGNS[design][1])
    assert result.rows == pytest.approx(0.7 * ROW_COUNT, rel=0.03)
    assert result.against_none.value == pytest.approx(1, abs=0.07)


def test_an_analysis_gives_no_arm_that_the_design_excluded():
    log, effect = simulate_log(2, 0.035)
    result = wl.analyze(log, model="boosting", **ROLES, **DESIGNS["known"][1])
    recommended = result.scores["recommended"].to_numpy()
    assert np.array_equal(recommended, effect > 0)
    assert result.gain.value == pytest.approx(effect @ recommended, abs=3 * result.gain.se)


def test_rules_keep_to_tried_actions_and_are_valued_on_all_rows():
    log, effect = simulate_log(2, 0.3)
    tree = wl.PolicyTree().fit({"x": log["x"]}, log["y"], treatment=log["t"])
    recommended = tree.predict(log)
    assert np.mean(recommended == (effect > 0)) > 0.97
    assert tree.value_.against_none.value == pytest.approx(np.mean(effect * recommended), abs=0.1)


def test_a_price_that_some_users_never_saw_is_bounded():
    log, _ = simulate_log(2, 0.3)
    price = np.where(log["t"], 60, 100)
    acceptance = {100: np.full(ROW_COUNT, 0.2), 60: np.where(log["x"] < 0.3, 0.2, 0.9)}
    accepted = np.random.default_rng(1).random(ROW_COUNT) < np.where(log["t"], acceptance[60], acceptance[100])
    model = wl.OfferModel().fit({"x": log["x"]}, accepted, treatment=price)
    chosen = model.predict(log)
    revenue = np.mean(chosen * np.where(chosen == 60, acceptance[60], acceptance[100]))
    assert model.value_.value.value == pytest.approx(revenue, abs=1.5)
    lead = model.value_.against_all[60]
    assert lead.low < revenue - 60 * acceptance[60].mean() < lead.high
