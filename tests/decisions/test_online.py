import numpy as np
import polars as pl
import pytest

import whylift as wl

FEATURES = ["level", "balance", "days_idle", "spender", "mode", "friends"]


def play(policy, players, random, batch=500):
    """The regret of each player, with outcomes a batch late and shuffled."""
    chances, regrets, late = players["true_100", "true_60"].to_numpy(), [], None
    for start in range(0, len(players), batch):
        picks = policy.choose(players[FEATURES][start : start + batch])
        own, cheap = chances[start : start + batch], (picks["arm"] == 60).to_numpy()
        chance, order = np.where(cheap, own[:, 1], own[:, 0]), random.permutation(len(own))
        regrets.append((own * [100, 60]).max(axis=1) - chance * np.where(cheap, 60, 100))
        if late:
            policy.update(*late)
        late = picks["decision"].to_numpy()[order], (random.random(len(own)) < chance)[order]
    policy.update(*late)
    return np.concatenate(regrets)


def cold():
    return wl.OnlinePolicy([100, 60], value={100: 100, 60: 60})


def test_it_halves_the_regret_of_testing_first(random):
    players = wl.datasets.game_coins(30_000, random_state=4)
    test, revenue = players[:6000], players["true_100", "true_60"].to_numpy() * [100, 60]
    model = wl.OfferModel().fit(test[FEATURES], test["accepted"], treatment=test["price"])
    asked = np.append(test["price"], model.predict(players[6000:]))
    assert play(cold(), players, random).sum() < 0.5 * np.sum(revenue.max(axis=1) - np.where(asked == 100, *revenue.T))


def test_a_warm_start_saves_regret_and_a_wrong_one_is_outgrown(random):
    past, players = (wl.datasets.game_coins(12_000, random_state=seed) for seed in (5, 6))
    right, wrong = (
        wl.OfferModel().fit(past[FEATURES], y, treatment=past["price"])
        for y in (past["accepted"], 1 - past["accepted"])
    )
    regrets = [
        play(policy, players, random) for policy in (cold(), wl.OnlinePolicy(model=right), wl.OnlinePolicy(model=wrong))
    ]
    assert regrets[1].sum() < 0.6 * regrets[0].sum()
    assert regrets[2][-4000:].mean() < 0.15 * regrets[0][:500].mean()


def test_an_analysis_starts_it_with_its_costs():
    campaign, features = wl.datasets.coupon_campaign(), ["orders_last_year", "channel"]
    result = wl.analyze(campaign, treatment="offer", outcome="bought", features=features, cost=2, value=30)
    picks = wl.OnlinePolicy(model=result.model).choose(campaign)
    assert np.array_equal(picks["odds_coupon"] > 0.5, result.scores["recommended"] == "coupon")


def test_its_log_can_be_analysed_where_plain_means_mislead(random):
    players, policy = wl.datasets.game_coins(30_000, random_state=7), cold().set_params(least_odds=0.05)
    play(policy, players, random)
    log, truth = policy.log, (players["true_60"] - players["true_100"]).mean()
    assert log["odds_60"].min() >= 0.05
    assert log["mode"].equals(players["mode"])
    found = wl.average_effect(log, treatment="arm", outcome="outcome", control=100, propensity=policy.propensity)
    assert found.low < truth < found.high
    assert abs(log.filter(arm=60)["outcome"].mean() - log.filter(arm=100)["outcome"].mean() - truth) > 0.1


def test_saved_state_goes_on_exactly_as_it_would_have(random, tmp_path):
    players, policy = wl.datasets.game_coins(4000), cold()
    play(policy, players[:2000], random)
    waiting = policy.choose(players[FEATURES][:7])["decision"]
    policy.save(tmp_path / "state")
    again = wl.load(tmp_path / "state")
    assert again.pending.tolist() == waiting.to_list()
    for one in (policy, again):
        play(one.update(waiting, [1] * 7), players[2000:], np.random.default_rng(1))
    assert again.log.equals(policy.log)


@pytest.mark.parametrize(
    ("decisions", "outcomes", "message"),
    [
        ([2, 101], [1, 1], "no decision 101"),
        ([2, 1], [0, 0], "Decision 1 would get a second"),
        ([2, 3], [1, np.nan], "blank"),
    ],
)
def test_a_bad_report_changes_nothing(decisions, outcomes, message):
    policy = wl.OnlinePolicy(["none", "a", "b"])
    policy.choose(pl.DataFrame({"x": np.arange(100)}))
    policy.update(1, 0)
    with pytest.raises(wl.InputError, match=message):
        policy.update(decisions, outcomes)
    assert len(policy.pending) == 99


def test_online_policy_refuses_categorical_beside_a_model(random):
    features = pl.DataFrame({"region": random.integers(0, 3, 300)})
    model = wl.CausalBoosting().fit(features, random.normal(size=300), treatment=random.integers(0, 2, 300))
    with pytest.raises(wl.InputError, match="model already fixes"):
        wl.OnlinePolicy(model=model, categorical="region").fit()


def test_update_refuses_outcomes_with_another_pandas_index(random):
    policy = wl.OnlinePolicy([0, 1])
    decisions = policy.choose(random.normal(size=(60, 2)))["decision"].to_pandas()
    with pytest.raises(wl.InputError, match="pandas indexes of decisions and outcomes differ"):
        policy.update(decisions, (decisions % 7).sort_values())
