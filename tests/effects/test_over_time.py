import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import whylift as wl
from whylift.datasets import simulate_panel


def fit(model, data, **changes):
    given = {"y": data.y, "treatment": data.treatment, "history": data.history} | changes
    return model.fit(data.X, given.pop("y"), **given)


def error(model, data):
    treated = data.treatment == 1
    return np.sqrt(np.mean((model.predict(data.X[treated]) - data.effect[treated]) ** 2))


def near(estimate, data):
    return abs(estimate.value - data.effect[data.treatment == 1].mean()) < 3 * estimate.se


@pytest.fixture(params=["PanelEffect", "DiDTree", "GBCT"])
def kind(request):
    return getattr(wl, request.param)


@pytest.fixture(scope="module")
def data():
    return simulate_panel(8000, 6, parallel=0)


@given(st.floats(0.05, 0.95), st.integers(1, 5), st.sampled_from(["DiDTree", "GBCT"]))
def test_one_leaf_is_the_textbook_estimate_at_any_treated_share(share, before, name):
    data = simulate_panel(200, 6, treated_share=share, before=before, after=2)
    change = data.y - data.history.mean(axis=1, keepdims=True)
    textbook = change[data.treatment == 1].mean(axis=0) - change[data.treatment == 0].mean(axis=0)
    np.testing.assert_allclose(fit(getattr(wl, name)(1, max_depth=0), data).predict(data.X[:1])[0], textbook)


def test_each_leaf_of_a_single_tree_is_textbook_and_reports_its_violation(data):
    model = fit(wl.DiDTree(1, max_depth=2), data)
    effects, leaf = np.unique(model.predict(data.X), axis=0, return_inverse=True)
    assert len(effects) == 4
    for number, effect in enumerate(effects):
        values = np.hstack([data.history, data.y])
        gaps = np.subtract(*(values[(leaf == number) & (data.treatment == arm)].mean(axis=0) for arm in (1, 0)))
        np.testing.assert_allclose(effect, gaps[8:] - gaps[:8].mean(), atol=1e-5)
        np.testing.assert_allclose(model.violation(data.X[leaf == number]), gaps[:8].std(), atol=1e-5)


def test_the_parallel_loss_finds_the_feature_that_trends_differ_by(random):
    x = random.integers(0, 2, (6000, 2))
    treatment = random.random(6000) < 0.2 + 0.6 * x[:, 0]
    values = 0.1 * x[:, [0]] * (np.arange(9) - 4) + 0.8 * x[:, [1]] + 0.3 * random.normal(size=(6000, 9))
    for data_weight, found in ((0.01, [1, 0]), (100, [0, 1])):
        model = wl.DiDTree(1, max_depth=1, data_weight=data_weight)
        assert (
            model.fit(x, values[:, 8], treatment=treatment, history=values[:, :8]).feature_importances_.tolist()
            == found
        )


def test_effects_are_found_for_each_later_period(kind, data):
    model = fit(kind(), data)
    assert model.predict(data.X).shape == (8000, 4)
    assert error(model, data) < (0.2 if kind is wl.PanelEffect else 0.45)


def test_a_constant_added_to_every_outcome_changes_nothing(kind, data):
    shifted = fit(kind(), data, y=data.y + 100, history=data.history + 100)
    np.testing.assert_allclose(shifted.predict(data.X), fit(kind(), data).predict(data.X), atol=1e-4)


def test_gaps_several_arms_and_one_later_period(kind, data, random):
    arm = data.treatment * random.integers(1, 3, 8000)
    history = np.where(random.random(data.history.shape) < 0.2, np.nan, data.history)
    model = fit(kind(), data, y=data.y[:, 0] + 2 * (arm == 2), history=history, treatment=arm)
    truth = data.effect[arm > 0, 0].mean()
    np.testing.assert_allclose(model.predict(data.X[arm > 0]).mean(axis=0), [truth, truth + 2], atol=0.2)


def test_it_clones_saves_and_ignores_the_thread_count(kind, data, tmp_path):
    model = fit(clone(kind(n_jobs=1)), data)
    fit(kind(n_jobs=8), data).save(tmp_path / "m")
    assert np.array_equal(wl.load(tmp_path / "m").predict(data.X), model.predict(data.X))


def test_a_hidden_trend_is_removed_unasked_and_reported():
    data = simulate_panel(20_000, 6, parallel=0, trends="hidden")
    model = fit(wl.PanelEffect(), data)
    slopes = np.polyfit(np.arange(8), data.history.T, 1)[0]
    assert near(model.effects_[1], data)
    assert model.trusted_
    assert error(model, data) < 0.2
    assert model.violation(data.X).mean() == pytest.approx(
        slopes[data.treatment == 1].mean() - slopes[data.treatment == 0].mean(), rel=0.2
    )


@pytest.mark.parametrize("departure", [-0.6 * (np.arange(8) == 7), 0.03 * np.arange(8) ** 2], ids=["dip", "bend"])
def test_the_placebo_catches_what_cannot_be_removed(data, departure):
    with pytest.warns(UserWarning, match="cannot be trusted"):
        model = fit(wl.PanelEffect(), data, history=data.history + np.outer(data.treatment, departure))
    assert model.trusted_ is False


def test_one_earlier_period_works_unchecked():
    data = simulate_panel(5000, 6, before=1)
    model = fit(wl.PanelEffect(), data, history=data.history[:, 0])
    assert near(model.effects_[1], data)
    assert model.trusted_ is None


def test_a_dose_gets_an_effect_per_unit(random):
    x, (level, growth) = random.normal(size=(12_000, 3)), random.normal(size=(2, 12_000))
    dose, slope = np.maximum(0, level + growth + x[:, 1] + random.normal(size=12_000)), 1 + 0.5 * x[:, 0]
    values = 2 * level[:, None] + np.outer(0.2 * growth, np.arange(7)) + random.normal(size=(12_000, 7))
    model = wl.PanelEffect(dose=True).fit(x, values[:, 6] + slope * dose, treatment=dose, history=values[:, :6])
    assert np.sqrt(np.mean((model.predict(x) - slope) ** 2)) < 0.08
    effect = model.effects_["one more unit"]  # half of the doses are 0, where a slope is measured least well
    assert abs(effect.value - 1) < 2 * effect.se < 0.13


def test_missing_later_outcomes_bias_no_period(kind, data, random):
    y = data.y + 500 + np.outer(data.treatment, [0, 0, 0, 6])
    y[random.random(8000) < 0.5, 3], y[random.random(8000) < 0.1] = np.nan, np.nan
    model, treated = fit(kind(), data, y=y, history=data.history + 500, blank_outcome="missing"), data.treatment == 1
    truth = data.effect[treated].mean(axis=0) + np.array([0, 0, 0, 6])
    np.testing.assert_allclose(model.predict(data.X[treated]).mean(axis=0), truth, atol=0.15)


def test_a_bend_is_not_excused_by_the_large_effect_that_it_fakes():
    data = simulate_panel(3000, 6, before=4, after=12, effect="none")
    bend = np.outer(data.treatment, 0.3 * np.arange(16) ** 2)
    with pytest.warns(UserWarning, match="cannot be trusted"):
        fit(wl.PanelEffect(), data, history=data.history + bend[:, :4], y=data.y + bend[:, 4:])


def test_units_that_joined_late_leave_no_trend_behind():
    data = simulate_panel(8000, 6, parallel=0, trends="hidden")
    history = data.history.copy()
    history[::2, :7] = np.nan
    model = fit(wl.PanelEffect(), data, history=history, blank_outcome="missing")
    assert near(model.effects_[1], data)
    assert sum(model.left_out_.values()) == 4000


def test_a_learning_rate_for_a_single_tree_raises():
    data = wl.datasets.simulate_panel(200, 6)
    with pytest.raises(wl.InputError, match="n_estimators=1"):
        wl.DiDTree(1, learning_rate=0.5).fit(data.X, data.y, treatment=data.treatment, history=data.history)


@pytest.mark.parametrize("shuffled", ["y", "history"])
def test_pandas_periods_in_another_order_raise(shuffled):
    data = wl.datasets.simulate_panel(200, 6)
    periods = {"y": pd.DataFrame(data.y), "history": pd.DataFrame(data.history)}
    periods[shuffled] = periods[shuffled].sort_values(0)
    with pytest.raises(wl.InputError, match=f"pandas indexes of X and {shuffled} differ"):
        wl.PanelEffect().fit(pd.DataFrame(data.X), treatment=data.treatment, **periods)
