from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

import whylift as wl


@given(
    arrays(int, (5, 3), elements=st.integers(-3, 9)),
    arrays(int, (5, 3), elements=st.integers(0, 6)),
    st.integers(0, 25),
)
def test_it_keeps_the_budget_and_misses_the_optimum_by_less_than_one_unit(gains, costs, budget):
    padded_gains, padded_costs = (np.pad(table, ((0, 0), (1, 0))) for table in (gains, costs))
    plans = np.array(list(product(range(4), repeat=5)))
    best = padded_gains[range(5), plans].sum(axis=1)[padded_costs[range(5), plans].sum(axis=1) <= budget].max()
    plan = wl.allocate(gains, costs, budget=budget)
    assert plan.cost == padded_costs[range(5), plan.choice].sum() <= budget
    assert plan.gain == padded_gains[range(5), plan.choice].sum()
    assert best - max(gains.max(), 0) <= plan.gain <= best


def test_without_a_budget_each_unit_gets_its_best_paying_offer(random):
    effects, costs = random.normal(size=(500, 3)), np.array([0.5, 1, 2])
    net = np.column_stack([np.zeros(500), 3 * effects - costs])
    assert np.array_equal(wl.allocate(effects, costs, value=3).choice, net.argmax(axis=1))


def test_ties_go_by_lot_and_use_the_whole_budget():
    choice = wl.allocate(np.ones(1000), 0.1, budget=30).choice
    assert choice.sum() == 300
    assert 120 < choice[:500].sum() < 180


@pytest.mark.parametrize(
    ("gains", "costs", "budget", "message"),
    [
        ([1, 2], [1, -1], 1, "costs is -1 in row 2"),
        ([1, 2], 1, -1, "budget is -1"),
        ([1, np.nan], 1, 1, "row 2"),
        ([1, 2], [1, 2, 3], 1, "shape"),
    ],
)
def test_bad_input_is_named(gains, costs, budget, message):
    with pytest.raises(wl.InputError, match=message):
        wl.allocate(gains, costs, budget=budget)


def linear_programme(gains, uses, limits):
    units, offers = gains.shape
    rows = np.vstack(
        [np.kron(np.eye(units), np.ones(offers)), *(np.broadcast_to(use, gains.shape).ravel() for use in uses)]
    )
    return -linprog(-gains.ravel(), rows, [*np.ones(units), *limits], bounds=(0, 1)).fun


@given(
    arrays(int, (12, 3), elements=st.integers(-3, 9)),
    arrays(int, (12, 3), elements=st.integers(0, 6)),
    arrays(int, (12, 3), elements=st.integers(-3, 5)),
    st.lists(st.integers(0, 14), min_size=5, max_size=5),
)
def test_no_limit_is_ever_exceeded(gains, costs, risk, most):
    plan = wl.allocate(gains, costs, budget=most[0], limits={"risk": (risk, most[1])}, caps=most[2:])
    gain, cost, added = (
        np.pad(table, ((0, 0), (1, 0)))[range(12), plan.choice].sum() for table in (gains, costs, risk)
    )
    assert (plan.gain, plan.cost, plan.used) == (gain, cost, {"risk": added})
    assert (np.array([cost, added, *np.bincount(plan.choice, minlength=4)[1:]]) <= most).all()
    assert 0 <= gain <= linear_programme(gains, [costs, risk, *np.eye(3)], most) + 1e-6


@pytest.mark.parametrize("kinds", [3000, 7], ids=["all different", "mostly ties"])
@pytest.mark.parametrize("scale", [1e-7, 1, 1e9])
def test_several_limits_come_within_a_thousandth_of_the_linear_programme(random, kinds, scale):
    gains, costs, risk = (
        random.normal(middle, 0.5, (kinds, 2))[np.arange(3000) % kinds] for middle in ([1, 2], [3, 5], 0.2)
    )
    best = linear_programme(gains, [costs, risk, [0, 1]], [7000, 100, 900])
    plan = wl.allocate(
        gains * scale, costs / scale, budget=7000 / scale, limits={"risk": (risk, 100)}, caps=[None, 900]
    )
    assert 0.999 * best <= plan.gain / scale <= best


def test_a_cost_paid_on_redemption_counts_in_expectation():
    plan = wl.allocate([0.1, 0.1], 10, value=30, redemption=[0.2, 0.5])
    assert (plan.choice.tolist(), plan.cost, plan.gain) == ([1, 0], 2, pytest.approx(1))


@pytest.mark.parametrize("more", [{}, {"caps": [120, 50]}])
def test_ties_follow_the_id_and_not_the_row(random, more):
    ids, order = np.array([f"c{number}" for number in range(1000)]), random.permutation(1000)
    first, again = (
        wl.allocate(np.ones((1000, 2)), [1, 1], budget=150, ids=own, **more).choice for own in (ids, ids[order])
    )
    assert np.array_equal(first[order], again)
    assert np.count_nonzero(first) == 150


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"caps": [-1]}, "cap on offer 1 is -1"),
        ({"caps": [1, 2]}, "one for each offer"),
        ({"limits": {"risk": 3}}, "pair"),
        ({"limits": {"risk": ([1, 1], -2)}}, '"risk" is -2'),
        ({"redemption": [0.5, 50]}, "between 0 and 1"),
    ],
)
def test_bad_limits_are_named(options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.allocate([1, 2], 1, **options)


def test_ties_follow_the_id_though_the_first_rows_gain_nothing():
    ids, gains = np.arange(6000), np.repeat([0.0, 1.0], [1000, 5000])[:, None] * [3, 1]
    first, again = (
        wl.allocate(gains[::way], [7, 4], budget=1005, caps=[500, 400], ids=ids[::way]).choice[::way] for way in (1, -1)
    )
    assert np.array_equal(first, again)
