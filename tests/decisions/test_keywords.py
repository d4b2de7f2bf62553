"""Each keyword takes effect or raises, and pandas objects are not paired against their indexes."""

import numpy as np
import pandas as pd
import pytest

import whylift as wl

COUNTS = {"payoffs": (100, -60, 0, -140), "treated": (262, 350), "control": (175, 350)}
ROLES = {"treatment": "t", "outcome": "y", "features": ["x"]}


@pytest.fixture(scope="module")
def confounded():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    return pd.DataFrame({"x": x, "t": 1 * (x + 2 * random.normal(size=2000) > 0), "y": random.integers(0, 2, 2000)})


@pytest.mark.parametrize("randomized", [True, np.True_, np.ones(2000, bool)])
def test_unit_selector_checks_a_declared_experiment(confounded, randomized):
    with pytest.raises(wl.InputError, match="do not look randomized"):
        wl.UnitSelector().fit(confounded[["x"]], confounded["y"], treatment=confounded["t"], randomized=randomized)


@pytest.mark.parametrize("randomized", ["in_trial", 0.5])
def test_unit_selector_refuses_other_scalars(confounded, randomized):
    with pytest.raises(wl.InputError, match="Give True, False or a boolean mask"):
        wl.UnitSelector().fit(confounded[["x"]], confounded["y"], treatment=confounded["t"], randomized=randomized)


@pytest.mark.parametrize("keyword", ["instrument", "history", "trial_column", "dose", "unit"])
def test_a_role_that_is_not_implemented_is_refused(confounded, keyword):
    with pytest.raises(TypeError, match=keyword):
        wl.policy_value({1: 1}, confounded, **ROLES, **{keyword: "x"})
    with pytest.raises(TypeError, match=keyword):
        wl.select(confounded, payoffs=COUNTS["payoffs"], **ROLES, **{keyword: "x"})


@pytest.mark.parametrize("option", [{"by": "x"}, {"features": ["x"]}, {"weight": "x"}, {"propensity": 0.5}], ids=str)
def test_counts_take_no_column_option(option):
    with pytest.raises(wl.InputError, match=f"--{next(iter(option))} .* needs a table"):
        wl.select(**COUNTS, **option)


def test_benefit_bounds_has_no_chart_to_vary():
    with pytest.raises(wl.InputError, match="vary"):
        wl.benefit_bounds(**COUNTS, vary="complier")


def test_randomized_checks_logged_propensities(confounded):
    with pytest.raises(wl.InputError, match='"x" differs'):
        wl.policy_value({1: 1}, confounded.assign(logged=0.5), logged_odds="logged", randomized=True, **ROLES)


def test_a_grid_of_prices_takes_no_propensity(confounded):
    with pytest.raises(wl.InputError, match="takes no propensity"):
        wl.OfferModel(grid=[60, 100]).fit(
            confounded[["x"]], confounded["y"], treatment=60 + 40 * confounded["t"], propensity=0.5
        )


def test_the_verdicts_of_many_groups_allow_for_their_number():
    treated, control = ({f"group {index}": (100, 500) for index in range(20)} for _ in range(2))
    treated |= {"group 0": (130, 500), "group 1": (170, 500)}
    groups = wl.select(payoffs=(1, 0, 0, -1), treated=treated, control=control).groups
    assert groups["group 0"].interval[0] > 0
    assert [name for name, bounds in groups.items() if bounds.verdict != "undecided"] == ["group 1"]


def test_bounds_from_rows_without_a_response_keep_a_margin():
    rows = {"t": np.arange(200) % 2, "y": np.arange(200) == 0, "weight": np.ones(200)}
    bounds = wl.benefit_bounds(rows, payoffs=(1, 1, 0, 0), treatment="t", outcome="y", weight="weight", randomized=True)
    assert bounds.interval[1] > 0.015  # the rate among 100 treated rows, none of which responded


def test_a_policy_with_another_index_order_is_refused(confounded):
    policy = 1 * (confounded["x"] > 0)
    for shuffled in (policy.sort_values(), pd.DataFrame({0: 1 - policy, 1: policy}).sort_values(0)):
        with pytest.raises(wl.InputError, match="indexes of data and policy differ"):
            wl.policy_value(shuffled, confounded, **ROLES)


@pytest.mark.parametrize("keyword", ["costs", "value", "redemption", "ids", "limits"])
def test_allocate_refuses_another_index_order(confounded, keyword):
    shuffled = confounded["y"].sort_values()
    arguments = {"costs": 1} | {keyword: {"risk": (shuffled, 5)} if keyword == "limits" else shuffled}
    with pytest.raises(wl.InputError, match=f"indexes of gains and {keyword}"):
        wl.allocate(confounded["x"], budget=100, **arguments)


def test_allocate_matches_offers_by_name():
    gains = pd.DataFrame({"small": [2.0, 2.0, 2.0], "large": [3.0, 9.0, 3.0]})
    for costs in (pd.Series({"large": 4, "small": 1}), pd.DataFrame({"large": [4] * 3, "small": [1] * 3})):
        assert wl.allocate(gains, costs, budget=6).choice.tolist() == [1, 2, 1]


def test_select_clusters_a_repeated_id(confounded):
    options = {"payoffs": (1, 0, 0, -1), "treatment": "t", "outcome": "y", "randomized": True}
    repeated = pd.concat([confounded.assign(customer=confounded.index)] * 4)
    expected = wl.benefit_bounds(confounded, **options).exact.se
    assert wl.benefit_bounds(repeated, id="customer", **options).exact.se == pytest.approx(expected, rel=0.02)
