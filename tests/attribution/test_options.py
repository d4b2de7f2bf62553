import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import whylift as wl

ROLES = {"user": "user", "item": "item", "groups": "category"}
TABLE_ROLES = ROLES | {"outcome": "retained", "features": ["active_days", "age", "device"]}


@pytest.fixture(scope="module")
def feed():
    return wl.datasets.simulate_feed(1500, items=60, categories=5, random_share=0.2, random_state=1)


@pytest.fixture(scope="module")
def events():
    return wl.datasets.feed_events(300, days=8)[0]


def shuffle_rows(table):
    return table.sample(fraction=1, shuffle=True, seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engagement": "liked"}, '--engagement does not apply to --method "regression"'),
        ({"propensity": "odds", "method": "equal"}, '--propensity does not apply to --method "equal"'),
        ({"horizon": 7}, "--horizon 7 applies only to a log of events"),
        ({"blank_outcome": "drop"}, '--blank-outcome is "drop"'),
    ],
)
def test_attribute_refuses_an_option_that_would_be_ignored(feed, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.attribute(feed.users, feed.exposures, **TABLE_ROLES, **options)


def test_attribute_refuses_blank_outcome_for_events(events):
    with pytest.raises(wl.InputError, match="--blank-outcome does not apply"):
        wl.attribute(events, time="time", blank_outcome="zero", **ROLES)


def test_row_order_does_not_change_results_from_tables(feed):
    options = TABLE_ROLES | {"propensity": "odds", "randomized": "random", "activity": "device"}
    expected = wl.attribute(feed.users, feed.exposures, **options)
    actual = wl.attribute(shuffle_rows(feed.users), shuffle_rows(feed.exposures), **options)
    assert_frame_equal(actual.weights, expected.weights, abs_tol=1e-10)
    assert_frame_equal(actual.by("category", activity=True), expected.by("category", activity=True), abs_tol=1e-10)
    assert actual.rerank_gain().value == pytest.approx(expected.rerank_gain().value)


def test_row_order_does_not_change_results_from_simultaneous_events(events, random):
    events = events.with_columns(
        pl.col("time").dt.date(),
        balance=random.normal(size=len(events)),
        device=np.array(["ios", "web"])[random.integers(0, 2, len(events))],
        propensity=random.uniform(0.001, 0.003, len(events)),
    )
    options = ROLES | {
        "time": "time",
        "action": "action",
        "features": ["balance", "device"],
        "propensity": "propensity",
    }
    expected, actual = (wl.attribute(table, **options) for table in (events, shuffle_rows(events)))
    assert_frame_equal(actual.weights, expected.weights, abs_tol=1e-10)
    assert actual.rerank_gain().value == pytest.approx(expected.rerank_gain().value)
