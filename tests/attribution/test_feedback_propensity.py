import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit, softmax

import whylift as wl

ROLES = {"user": "user", "item": "item", "feedback": "clicked", "groups": "category"}


def simulate_clicks(random, user_count, item_count=100):
    """Active users see more items and click more. Returns users, exposures and each item's true click rate."""
    category = np.arange(item_count) % 10
    quality = -2 + 0.5 * random.normal(size=10)[category] + 0.3 * random.normal(size=item_count)
    activity = random.uniform(-1, 1, user_count)
    propensity = softmax(random.normal(size=item_count) + np.outer(activity, random.normal(0, 0.7, 10)[category]), 1)
    counts = random.multinomial(1 + random.poisson(8 * np.exp(0.7 * activity)), propensity)
    user, item = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), item_count)
    exposures = {
        "user": user,
        "item": item,
        "category": category[item],
        "propensity": propensity[user, item],
        "clicked": random.random(len(user)) < expit(quality[item] + activity[user]),
    }
    users = pl.DataFrame({"user": np.arange(user_count), "activity": activity})
    return users, pl.DataFrame(exposures), expit(quality + np.linspace(-1, 1, 201)[:, None]).mean(axis=0)


def test_intervals_cover_with_per_exposure_propensities(random):
    z_scores, item_coverages = [], []
    for _ in range(30):
        _, exposures, truth = simulate_clicks(random, 1000)
        result = wl.debias_feedback(exposures, propensity="propensity", **ROLES)
        z_scores.append((result.mean.value - truth.mean()) / result.mean.se)
        item, low, high = result.scores["item", "low", "high"]
        item_coverages.append(pl.Series(truth[item]).is_between(low, high).mean())
    assert abs(np.mean(z_scores)) < 0.55
    assert 0.7 < np.std(z_scores) < 1.3
    assert 0.93 < np.mean(item_coverages) < 0.97


def test_single_click_on_a_rare_item_is_shrunk(random):
    _, exposures, truth = simulate_clicks(random, 600, item_count=4000)
    scores = wl.debias_feedback(exposures, propensity="propensity", **ROLES).scores
    assert (scores["score"].to_numpy() - truth[scores["item"]]).std() < truth.std()


def test_inclusion_probabilities_are_refused_by_both_functions(random):
    users, exposures, _ = simulate_clicks(random, 1000)
    exposures = exposures.with_columns(propensity=1 - (1 - pl.col("propensity")) ** pl.len().over("user"))
    with pytest.raises(wl.InputError, match="probability for one exposure"):
        wl.debias_feedback(exposures, propensity="propensity", **ROLES)
    users = users.with_columns(y=random.normal(size=len(users)))
    with pytest.raises(wl.InputError, match="probability for one exposure"):
        wl.attribute(users, exposures, user="user", item="item", outcome="y", features="*", propensity="propensity")


def test_features_take_effect_beside_a_propensity(random):
    users, exposures, _ = simulate_clicks(random, 500)
    rating = users["activity"].to_numpy()[exposures["user"]] + 0.1 * random.normal(size=len(exposures))
    exposures = exposures.with_columns(clicked=rating).unique("user", keep="first", maintain_order=True)
    without, with_features = (
        wl.debias_feedback(exposures, propensity="propensity", **ROLES, **options).scores["se"].mean()
        for options in ({}, {"users": users, "features": "activity"})
    )
    assert with_features < 0.7 * without


@pytest.mark.parametrize("propensity", [None, "propensity"])
def test_row_order_does_not_change_scores(random, propensity):
    users, exposures, _ = simulate_clicks(random, 500)
    shuffled = [table.sample(fraction=1, shuffle=True, seed=1) for table in (users, exposures)]
    expected, actual = (
        wl.debias_feedback(rows, users=profiles, features="activity", propensity=propensity, **ROLES)
        for profiles, rows in ((users, exposures), shuffled)
    )
    assert_frame_equal(actual.scores, expected.scores, check_exact=True)
    assert actual.mean == expected.mean
