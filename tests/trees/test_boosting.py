import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

from whylift.data.encoding import fit_encoder
from whylift.data.table import as_table
from whylift.designs.nuisance import nuisance_schedule
from whylift.parallel import threads
from whylift.trees.bins import NumberScale
from whylift.trees.boosting import boost
from whylift.trees.losses import Target
from whylift.trees.shrinkage import shrunk_coefficients


def fitted(x, y, logistic=False, n_jobs=None):
    table, rows, ones = as_table(x), np.arange(len(y)), np.ones(len(y))
    with threads(n_jobs):
        features = fit_encoder(table, table.names, ())[1]
        target = Target.binary(y, ones) if logistic else Target.squared(y, ones)
        return boost(features, target, nuisance_schedule(len(y)), rows[rows % 5 > 0], rows[::5]).predict(features)


@given(st.lists(st.floats(-1e12, 1e12) | st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1), st.integers(2, 255))
def test_codes_equal_a_sorted_search_and_keep_order(numbers, bins):
    numbers = np.array(numbers)
    scale, codes, values = NumberScale.fit(numbers, bins), np.empty(len(numbers), "u1"), np.empty(len(numbers), "i2")
    scale.encode(numbers, codes, values)
    assert len(scale.edges) < bins
    assert np.array_equal(codes, np.where(np.isnan(numbers), 0, np.searchsorted(scale.edges, numbers) + 1))
    assert (np.diff(values[np.argsort(numbers)][: np.count_nonzero(codes)].astype(int)) >= 0).all()


def test_it_is_as_accurate_as_scikit_learn(random):
    x = random.random((20_000, 10))
    truth = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    y = truth + random.normal(size=len(x))
    peer = HistGradientBoostingRegressor(random_state=0).fit(x, y).predict(x)
    assert np.std(fitted(x, y) - truth) < np.std(peer - truth)


def test_a_step_is_placed_within_its_bin(random):
    x = random.random((30_000, 3))
    truth = 3.0 * (x[:, 0] > 0.6137)
    assert np.mean(np.abs(fitted(x, truth + random.normal(size=len(x))) - truth) > 1) < 0.0003


def test_log_odds_stay_sane_down_a_long_tail(random):
    x = random.lognormal(size=(50_000, 2))
    log_odds = fitted(x, random.random(len(x)) < x[:, 0] / (1 + x[:, 0]), logistic=True)
    assert np.abs(log_odds - np.log(x[:, 0])).max() < 2.5


def test_thousands_of_levels_are_told_apart(random):
    level, effects = random.integers(0, 2000, 60_000), random.normal(size=2000)
    predicted = fitted({"store": np.char.add("s", level.astype(str))}, effects[level] + random.normal(size=60_000))
    assert np.corrcoef(predicted, effects[level])[0, 1] > 0.97


@pytest.mark.parametrize("logistic", [False, True])
def test_blocks_on_several_threads_give_exactly_what_one_gives(random, logistic):
    x = random.normal(size=(160_000, 4))
    y = np.sign(x[:, 0] * x[:, 1] * x[:, 2] + x[:, 0]) + random.normal(size=len(x))
    one, three = (fitted(x, y > 0 if logistic else y, logistic, n_jobs) for n_jobs in (1, 3))
    assert np.array_equal(one, three)


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_with_strong_signals_shrinkage_gives_least_squares_and_its_z_scores(seed, terms):
    random = np.random.default_rng(seed)
    x = np.column_stack([np.ones(5000), random.normal(size=(5000, terms)) + random.normal(size=(5000, 1))])
    y = x @ random.choice([-1.0, 1.0], terms + 1) + random.normal(size=5000)
    found, z_squared = shrunk_coefficients(x.T @ x, x.T @ y, np.arange(terms), 1.0, np.ones(terms))
    expected = np.linalg.lstsq(x, y)[0]
    assert found == pytest.approx(expected, abs=1e-3)
    assert z_squared == pytest.approx((expected**2 / np.diag(np.linalg.inv(x.T @ x)))[1:], rel=2e-3)
