"""Intervals where few events, clusters or rows in a stratum carry the information."""

import numpy as np
import pytest
from scipy import stats

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "randomized": True}


@pytest.mark.parametrize("method", ["boosted", "linear", "ipw"])
@pytest.mark.parametrize("outcome", [0, 1])
def test_an_outcome_that_never_varies_gets_newcombes_interval(method, outcome):
    effect = wl.average_effect({"t": np.arange(200) % 2, "y": np.full(200, outcome)}, method=method, **ROLES)
    assert (effect.low, effect.high) == pytest.approx((-0.037, 0.037), abs=0.002)


def test_ten_equal_clusters_give_the_t_test_of_their_means(random):
    cluster = np.repeat(np.arange(10), 50)
    outcome = random.normal(size=10)[cluster] + random.normal(size=500)
    effect = wl.average_effect({"t": cluster % 2, "y": outcome, "store": cluster}, cluster="store", **ROLES)
    means = outcome.reshape(10, 50).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(expected, abs=1e-4)


def test_strata_of_twenty_rows_get_the_standard_error_of_their_differences(random):
    stratum, rank = np.divmod(np.arange(2000), 20)
    values, standard_errors = [], []
    for _ in range(150):
        table = {"t": rank % 2, "y": 3 * random.normal(size=100)[stratum] + random.normal(size=2000), "block": stratum}
        effect = wl.average_effect(table, strata="block", **ROLES)
        values.append(effect.value)
        standard_errors.append(effect.se)
    assert np.mean(standard_errors) == pytest.approx(np.std(values), rel=0.15)


def test_a_policy_that_varies_within_pairs_gets_its_full_value(random):
    pair, rank = np.divmod(np.arange(8000), 2)
    treated, responds = (rank + random.integers(0, 2, 4000)[pair]) % 2, random.integers(0, 2, 8000)
    table = {"t": treated, "y": treated * responds + random.normal(size=8000), "pair": pair}
    gain = wl.policy_value(responds, table, strata="pair", **ROLES).against_none
    assert abs(gain.value - 0.5) < 3 * gain.se < 0.1


@pytest.mark.parametrize("randomized", [True, False])
def test_a_randomized_constant_effect_is_as_narrow_as_the_t_interval(random, randomized):
    ratios = []
    for _ in range(8):
        table = {f"x{index}": random.normal(size=2000) for index in range(5)} | {"t": random.integers(0, 2, 2000)}
        table["y"] = 0.3 * table["t"] + random.normal(size=2000)
        effect = wl.average_effect(table, treatment="t", outcome="y", features="x*", randomized=randomized)
        low, high = stats.ttest_ind(*(table["y"][table["t"] == arm] for arm in (1, 0))).confidence_interval()
        ratios.append((effect.high - effect.low) / (high - low))
    assert np.mean(ratios) < 1.02
