"""Shuffling the rows changes no result beyond rounding."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor

import whylift as wl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}
ROW_COUNT = 1500


@pytest.fixture(scope="module")
def tables():
    """A table and its shuffled copy. Half of the rows are coarse, with the features and outcome of other rows."""
    random = np.random.default_rng(3)
    x, is_coarse = random.normal(size=(3, ROW_COUNT)), np.arange(ROW_COUNT) % 2 == 0
    x = np.where(is_coarse, np.sign(x), x)
    in_trial = random.random(ROW_COUNT) < 0.3
    treated = random.random(ROW_COUNT) < np.where(in_trial, 0.5, expit(0.7 * x[1]))
    outcome = x[1] + treated * (0.5 + x[0]) + random.normal(size=ROW_COUNT)
    table = pl.DataFrame({f"x{index}": column for index, column in enumerate(x)}).with_columns(
        x_region=random.permutation(np.repeat(["a", "b", "c"], ROW_COUNT // 3)),
        t=1 * treated,
        y=np.where(is_coarse, outcome.round(), outcome),
        id=np.arange(ROW_COUNT),
        dose=random.poisson(np.exp(0.3 * x[1] + 1)),
        shop=random.integers(0, 100, ROW_COUNT),
        score=random.normal(size=ROW_COUNT),
        in_trial=in_trial,
    )
    return table, table[random.permutation(ROW_COUNT)]


def summarize_analysis(table, **keywords):
    result = wl.analyze(table, cost=0.4, **ROLES | keywords)
    effects = np.sort(result.scores["effect"].to_numpy())
    return [result.targeting_proven, result.effects[1].value, result.gain.value, result.gain.se, *effects]


FUNCTIONS = {
    "analyze": summarize_analysis,
    "analyze with id": lambda table: summarize_analysis(table, id="id", model="boosting"),
    "analyze with cluster": lambda table: summarize_analysis(table, cluster="shop", model="boosting"),
    "average_effect": lambda table: wl.average_effect(table, **ROLES).value,
    "trial": lambda table: wl.average_effect(table, trial_column="in_trial", **ROLES).value,
    "strata": lambda table: wl.average_effect(table, randomized=True, strata="x_region", treatment="t", outcome="y").se,
    "evaluate": lambda table: wl.evaluate(table["score"].to_numpy(), table, **ROLES).qini.value,
    "segment_effects": lambda table: wl.segment_effects(table, by="x_region", **ROLES).table["effect"],
    "dose_response": lambda table: wl.dose_response(table, **ROLES | {"treatment": "dose"}).curve.to_numpy(),
    "screen": lambda table: wl.screen(table, behaviours="t", outcome="y", features="x*").table["effect"],
    "robustness": lambda table: wl.robustness(table, **ROLES).placebo.effect.value,
    "plan_trial": lambda table: wl.plan_trial(table, margin=0.01, **ROLES).rows,
}
MODELS = [
    *(wl.CausalBoosting(), wl.CausalForest(8), wl.SLearner(), wl.XLearner(), wl.RLearner(cv=2), wl.DRLearner()),
    *(wl.TLearner(ExtraTreesRegressor(5, bootstrap=True)), wl.PairModel(), wl.FusedEffect(), wl.FusedForest(8)),
    wl.AutoEffect(rising="x0", calibrate=True),
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_ignores_row_order(tables, name):
    np.testing.assert_allclose(*map(FUNCTIONS[name], tables), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_model_ignores_row_order(tables, model):
    def fit_model(table):
        design = {"randomized": table["in_trial"]} if type(model).__name__.startswith("Fused") else {}
        return clone(model).fit(table.select("^x.*$"), table["y"], treatment=table["t"], **design)

    original, shuffled = map(fit_model, tables)
    np.testing.assert_allclose(shuffled.predict(tables[0]), original.predict(tables[0]), atol=1e-4)
    np.testing.assert_allclose(shuffled.feature_importances_, original.feature_importances_, atol=1e-4)


def test_a_random_plan_without_ids_picks_the_same_rows_in_any_order(random):
    table = pl.DataFrame(random.normal(size=(1000, 3)), ["x0", "x1", "y"]).with_columns(t=np.arange(1000) % 2)
    table, order = table.with_columns(pl.col("y") + pl.col("t")), random.permutation(1000)
    original, shuffled = (wl.analyze(data, budget=300, model="boosting", **ROLES) for data in (table, table[order]))
    assert original.scores["recommended"].sum() == 300
    assert shuffled.scores["recommended"].equals(original.scores["recommended"][order])
    expected = wl.score(original.model, table)["recommended"][order]
    assert wl.score(original.model, table[order])["recommended"].equals(expected)
