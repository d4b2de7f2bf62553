import numpy as np
import pytest

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x"}


@pytest.fixture
def stratified(random):
    x = random.integers(0, 2, 6000)
    chance = 0.2 + 0.6 * x
    t = (random.random(6000) < chance) * 1
    return {"x": x, "t": t, "chance": chance, "y": 3 * x + t + random.normal(size=6000)}


def test_an_unbalanced_experiment_stops_and_names_the_ways_out(stratified):
    with pytest.raises(wl.InputError, match=r'"x" differs.*--strata or --propensity'):
        wl.average_effect(stratified, randomized=True, **ROLES)


@pytest.mark.parametrize("odds", [{"strata": "x"}, {"propensity": "chance"}, {"propensity": {1: "chance"}}])
def test_given_its_odds_it_is_right(stratified, odds):
    assert wl.average_effect(stratified, randomized=True, **ROLES, **odds).value == pytest.approx(1, abs=0.1)


def test_the_chance_of_the_arm_received_is_not_taken_for_a_propensity(stratified):
    stratified["chance"] = np.where(stratified["t"], stratified["chance"], 1 - stratified["chance"])
    with pytest.raises(wl.InputError, match="whichever arm it got"):
        wl.average_effect(stratified, propensity="chance", **ROLES)


def test_matched_pairs_get_the_paired_error(random):
    pair, t = np.arange(2000) // 2, np.arange(2000) % 2
    y = 5 * random.normal(size=1000)[pair] + t + random.normal(size=2000)
    estimate = wl.average_effect(
        {"pair": pair, "t": t, "y": y}, treatment="t", outcome="y", strata="pair", randomized=True
    )
    assert estimate.se == pytest.approx(np.std(y[1::2] - y[::2], ddof=1) / np.sqrt(1000), rel=0.02)


def test_a_region_with_only_treated_rows_refuses_the_effect_on_everyone(random):
    x = random.random(4000)
    t = ((x > 0.75) | (random.random(4000) < 0.5)) * 1
    data = {"x": x, "t": t, "y": x + t + random.normal(size=4000)}
    with pytest.raises(wl.InputError, match=r'too little overlap.*"x".*estimand="atc"'):
        wl.average_effect(data, **ROLES)
    assert wl.average_effect(data, estimand="atc", **ROLES).value == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_twenty_barely_overlapping_treated_are_refused(seed):
    random, t = np.random.default_rng(seed), np.arange(1020) < 20
    x = random.normal(size=1020) + 3.5 * t
    with pytest.raises(wl.InputError, match="overlap"):
        wl.average_effect({"x": x, "t": t, "y": x + t + random.normal(size=1020)}, **ROLES)


def test_a_feature_that_gives_the_treatment_away_is_named(stratified):
    with pytest.raises(wl.InputError, match=r'almost no overlap.*"opened"'):
        wl.average_effect(
            stratified | {"opened": stratified["t"]}, treatment="t", outcome="y", features=["x", "opened"]
        )


def test_a_rare_arm_is_no_lack_of_overlap():
    data = wl.datasets.simulate(30_000, 6, effect="flat", treated_share=0.01)
    estimate = wl.average_effect(data.columns(), treatment="treatment", outcome="y", features="x*")
    assert estimate.value == pytest.approx(0.5, abs=0.2)
