"""Effects on a two-valued outcome stay within the distance between its values."""

import numpy as np
import pytest
from scipy.special import expit

import whylift as wl

ROW_COUNT = 1500


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    X, treatment = random.normal(size=(ROW_COUNT, 2)), random.integers(0, 2, ROW_COUNT)
    return X, 1.0 * (random.random(ROW_COUNT) < expit(4 * X[:, 0] * (2 * treatment - 1))), treatment


@pytest.mark.parametrize("model_class", [wl.AutoEffect, wl.CausalBoosting, wl.DRLearner, wl.RLearner, wl.XLearner])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-5, 20)])
def test_predictions_and_explanations_are_bounded(data, model_class, low, high, tmp_path):
    X, outcome, treatment = data
    model_class().fit(X, low + (high - low) * outcome, treatment=treatment).save(tmp_path / "model.whylift")
    model, extremes = wl.load(tmp_path / "model.whylift"), X[np.argsort(-np.abs(X[:, 0]))[:20]]
    assert 0.8 * (high - low) < np.abs(model.predict(X)).max() <= high - low
    assert model.effect_along("x0")["effect"].abs().max() <= high - low
    np.testing.assert_allclose(model.explain(extremes).sum_horizontal(), model.predict(extremes), atol=1e-9)


def test_a_forest_bounds_its_intervals_and_out_of_bag_effects(data):
    X, outcome, treatment = data
    forest = wl.CausalForest(32).fit(X, outcome, treatment=treatment)
    low, high = forest.predict_interval(X)
    assert (low.min(), high.max()) == (-1, 1)
    assert (low < high).all()
    assert np.abs(forest.oob_prediction_).max() <= 1


def test_each_period_of_a_panel_is_bounded(data, random):
    X, outcome, treatment = data
    history, later = random.integers(0, 2, (ROW_COUNT, 3)), np.column_stack([outcome, outcome])
    model = wl.PanelEffect().fit(X, later, treatment=treatment, history=history)
    assert model.effect_bound_ == 1
    assert np.abs(model.predict(3 * X)).max() <= 1


def test_both_effects_of_a_fused_model_are_bounded(data):
    X, outcome, treatment = data
    model = wl.FusedEffect().fit(X, outcome, treatment=treatment, randomized=np.arange(ROW_COUNT) < 400)
    scores = wl.score(model, X)
    assert scores["effect"].abs().max() <= 1
    assert scores["log_effect"].abs().max() <= 1


def test_an_analysis_bounds_the_effects_on_a_limited_outcome_too(data):
    X, outcome, treatment = data
    table = {"x": X[:, 0], "t": treatment, "y": outcome, "churned": 1 - outcome}
    roles = {"treatment": "t", "outcome": "y", "features": ["x"], "randomized": True, "model": "boosting"}
    scores = wl.analyze(table, limit={"churned": 10}, **roles).scores
    assert scores["effect"].abs().max() <= 1
    assert scores["added_churned"].abs().max() <= 1


def test_revenue_is_bounded_by_the_price_and_not_by_1(data):
    X, outcome, treatment = data
    table = {"x": X[:, 0], "price": np.where(treatment, 60, 100), "accepted": outcome}
    roles = {"treatment": "price", "control": 100, "outcome": "accepted", "features": ["x"], "model": "boosting"}
    assert 60 < wl.analyze(table, prices=True, randomized=True, **roles).scores["effect"].abs().max() <= 100


def test_the_slope_of_a_dose_is_not_bounded(random):
    X, dose = random.normal(size=(ROW_COUNT, 2)), random.uniform(0, 0.1, ROW_COUNT)
    model = wl.CausalBoosting(dose=True).fit(X, random.random(ROW_COUNT) < 8 * dose, treatment=dose)
    assert model.predict(X).mean() == pytest.approx(8, abs=1.5)
