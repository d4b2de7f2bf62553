"""Pandas objects are never paired against their indexes, and results keep the caller's index."""

import numpy as np
import pandas as pd
import pytest

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x"}


@pytest.fixture(params=["range", "labels"])
def data(request, random):
    frame = pd.DataFrame({"x": random.normal(size=400), "t": random.integers(0, 2, 400), "p": 0.5})
    frame = frame.assign(y=2 * frame.t + random.normal(size=400), in_trial=np.arange(400) % 2 == 0)
    return frame if request.param == "range" else frame.set_axis([f"c{index}" for index in range(400)])


def fit_model(data, model=None, **keywords):
    return (model or wl.CausalBoosting()).fit(data[["x"]], **{"y": data.y, "treatment": data.t} | keywords)


CALLS = {
    "y": lambda data, other: fit_model(data, y=other.y),
    "y as a frame": lambda data, other: fit_model(data, y=other[["y"]]),
    "treatment": lambda data, other: fit_model(data, treatment=other.t),
    "sample_weight": lambda data, other: fit_model(data, sample_weight=other.p),
    "cluster": lambda data, other: fit_model(data, cluster=other.x),
    "propensity": lambda data, other: fit_model(data, propensity=other.p),
    "propensity by arm": lambda data, other: fit_model(data, propensity={1: other.p}),
    "propensity as a frame": lambda data, other: fit_model(data, propensity=other[["p"]]),
    "randomized": lambda data, other: fit_model(data, wl.FusedTree(), randomized=other.in_trial),
    "history": lambda data, other: wl.DiDTree().fit(data[["x"]], data.y, treatment=data.t, history=other[["x", "p"]]),
    "y beside history": lambda data, other: wl.GBCT().fit(data[["x"]], other.y, treatment=data.t, history=data.x),
    "array X": lambda data, other: wl.TLearner().fit(data[["x"]].to_numpy(), other.y, treatment=data.t),
    "scores": lambda data, other: wl.evaluate(other.x, data, **ROLES),
    "scores as a frame": lambda data, other: wl.evaluate(other[["x"]], data, **ROLES),
    "dict of series": lambda data, other: wl.average_effect({"x": data.x, "t": data.t, "y": other.y}, **ROLES),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_argument_in_another_order_is_refused(data, name):
    with pytest.raises(wl.InputError, match=r"pandas indexes of .* differ"):
        CALLS[name](data, data.sort_values("y"))


def test_shifted_rows_are_refused(data):
    with pytest.raises(wl.InputError, match="pandas indexes of X and y differ"):
        fit_model(data.iloc[1:-1], y=data.y.iloc[2:])


def test_a_subset_pairs_by_position_with_a_series_whose_index_was_reset(data):
    subset = data.sample(300, random_state=0)
    actual = fit_model(subset, y=subset.y.reset_index(drop=True)).predict(data)
    np.testing.assert_array_equal(actual, fit_model(subset).predict(data))


def test_tables_of_rows_keep_the_index(data):
    data = data.sample(frac=1, random_state=0)
    result = wl.analyze(data, model="boosting", **ROLES)
    for table in (result.scores, wl.score(result.model, data), result.model.explain(data)):
        pd.testing.assert_index_equal(table.index, data.index)
    matched = wl.match(data, **ROLES).matched
    pd.testing.assert_series_equal(matched["y"], data["y"].loc[matched.index])
