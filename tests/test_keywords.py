"""A keyword of a public callable takes effect or raises."""

import inspect
from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import whylift as wl
from whylift.data.roles import MoreRoles, Roles

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}
ROW_COUNT = 600

# For each function that takes **keywords: its required arguments, and a number from its result.
FUNCTIONS = {
    "analyze": (ROLES | {"model": "boosting"}, lambda result: result.effects[1].se),
    "average_effect": (ROLES, lambda result: result.se),
    "segment_effects": (ROLES | {"by": "x_code"}, lambda result: result.table["se"][0]),
    "dose_response": (ROLES | {"treatment": "dose"}, lambda result: result.curve.to_numpy().sum()),
    "screen": ({"behaviours": "t", "outcome": "y", "features": "x*"}, lambda result: result.table["se"][0]),
    "evaluate": (ROLES | {"scores": "x0"}, lambda result: result.qini.se),
    "plan_trial": (ROLES | {"margin": 0.001}, lambda result: result.rows),
    "robustness": (ROLES, lambda result: result.effect.se),
    "policy_value": (ROLES | {"policy": {1: 1}}, lambda result: result.value.se),
}
MORE_ROLES = {
    "ignore": "x1",
    "categorical": "x_code",
    "strata": "block",
    "propensity": "p",
    "weight": "w",
    "cluster": "shop",
    "id": "shop",
    "blank_outcome": "zero",
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(2)
    x, shop = random.normal(size=(2, ROW_COUNT)), random.integers(0, 100, ROW_COUNT)
    code, propensity = random.integers(0, 4, ROW_COUNT), expit(0.5 * x[0])
    block, treated = shop % 2, random.random(ROW_COUNT) < propensity
    outcome = 1.0 * (x.sum(axis=0) + 2 * (code % 2) + 2 * block + treated + random.normal(size=ROW_COUNT) > 2.5)
    outcome[:2] = np.nan
    columns = {"x0": x[0], "x1": x[1], "x_code": code, "t": 1 * treated, "y": outcome, "p": propensity, "shop": shop}
    return pl.DataFrame(columns).with_columns(
        block=block, w=random.uniform(0.5, 2, ROW_COUNT), dose=random.poisson(3, ROW_COUNT), z=np.arange(ROW_COUNT) % 2
    )


def call_function(name, table, **keywords):
    function, (arguments, read_number) = getattr(wl, name), FUNCTIONS[name]
    data_keyword = "log" if name == "plan_trial" else "data"
    return read_number(function(**{data_keyword: table} | arguments | keywords))


def test_the_sweep_covers_every_role_keyword():
    assert MORE_ROLES.keys() == MoreRoles.__annotations__.keys()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_role_that_a_function_does_not_declare_raises(table, name):
    parameters = inspect.signature(getattr(wl, name)).parameters
    for keyword in {field.name for field in fields(Roles)} - parameters.keys() - MORE_ROLES.keys():
        with pytest.raises(TypeError, match=f'unexpected keyword "{keyword}"'):
            call_function(name, table, **{keyword: "z"})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_declared_role_changes_the_result_or_raises(table, name):
    default = call_function(name, table)
    for keyword, value in MORE_ROLES.items():
        try:
            assert call_function(name, table, **{keyword: value}) != default, keyword
        except wl.InputError as error:
            assert keyword in ("strata", "propensity")
            assert keyword in str(error)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        *((name, {"randomized": True, "trial_column": "z"}, "only some") for name in list(FUNCTIONS)[:3]),
        *((name, {"dose": True, "control": 1}, "no control arm") for name in list(FUNCTIONS)[:3]),
        ("average_effect", {"instrument": "z", "randomized": True}, "Leave out randomized"),
        ("average_effect", {"instrument": "z", "arm": 1}, "arm is"),
        ("average_effect", {"instrument": "z", "dose": True, "control": 1}, "no control arm"),
        ("average_effect", {"categorical": "shop"}, '"shop", which is not a feature'),
        ("average_effect", {"method": "linear", "randomized": True}, "do not look randomized"),
        ("plan_trial", {"strata": "block"}, "describes an experiment"),
    ],
)
def test_a_keyword_that_the_design_cannot_use_raises(table, name, keywords, message):
    with pytest.raises(wl.InputError, match=message):
        call_function(name, table, **keywords)


@pytest.mark.parametrize(
    "model",
    [
        wl.PropensityDropoutNet(),
        wl.XLearner(propensity_model=LogisticRegression()),
        wl.DRLearner(propensity_model=LogisticRegression()),
    ],
)
def test_a_model_that_would_not_use_a_known_propensity_raises(table, model):
    with pytest.raises(wl.InputError, match="propensity"):
        model.fit(table["x0", "x1"], table["y"], treatment=table["t"], propensity=table["p"])


@pytest.mark.parametrize("model_class", [wl.CausalBoosting, wl.TLearner, wl.XLearner, wl.RLearner, wl.PairModel])
def test_every_keyword_of_fit_changes_the_model(table, model_class):
    def compute_predictions(**keywords):
        return model_class().fit(table["x0", "x1"], table["y"], treatment=table["t"], **keywords).predict(table)

    values = {"sample_weight": table["w"], "cluster": table["shop"], "blank_outcome": "zero", "propensity": table["p"]}
    assert inspect.signature(model_class.fit).parameters.keys() - values.keys() == {"self", "X", "y", "treatment"}
    default = compute_predictions()
    for keyword in values.keys() - ({"propensity"} if model_class is wl.TLearner else set()):
        assert not np.array_equal(compute_predictions(**{keyword: values[keyword]}), default), keyword
