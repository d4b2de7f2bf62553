import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import t as student_t

import whylift as wl
from whylift.averages.synthetic import _few_weights, _many_weights

ROLES = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}


def build_table(outcomes, start, **unit_columns):
    unit, period = np.indices(outcomes.shape).reshape(2, -1)
    columns = {"unit": unit, "period": period, "treated": period >= start[unit], "y": outcomes.ravel()}
    return pl.DataFrame(columns | {name: values[unit] for name, values in unit_columns.items()})


def compute_null_coverage(results):
    return np.mean([not result.effect.excludes_zero for result in results])


@pytest.mark.parametrize(
    "transform", [np.log, np.sqrt, lambda size: size > 2, lambda size: np.abs(np.log(size))], ids=range(4)
)
@pytest.mark.parametrize("cohort_count", [1, 6])
def test_trends_that_are_nonlinear_in_a_skewed_feature_are_removed(random, transform, cohort_count):
    size = random.lognormal(size=3000)
    confounder = transform(size) / transform(size).std()
    is_treated = random.random(3000) < expit(np.clip(confounder - confounder.mean(), -2, 2) - 0.5)
    start = np.where(is_treated, random.integers(8 - cohort_count, 8, 3000), 99)
    table = build_table(np.outer(confounder, 0.5 * np.arange(8)) + random.normal(size=(3000, 8)), start, size=size)
    unadjusted, adjusted = wl.did(table, **ROLES), wl.did(table, features="size", **ROLES)
    assert abs(adjusted.effect.value) < 3 * adjusted.effect.se < unadjusted.effect.value
    assert adjusted.pretrend.passed


def test_a_small_cohort_with_many_features_is_estimated(random):
    features = random.normal(size=(8, 80))
    start = np.where(np.arange(80) < 6, 2, 99)
    outcomes = np.outer(features.sum(axis=0), np.arange(3)) + 0.3 * random.normal(size=(80, 3))
    table = build_table(outcomes, start, **{f"x{index}": values for index, values in enumerate(features)})
    effect = wl.did(table, features="x*", **ROLES).effect
    assert abs(effect.value) < 3 * effect.se < 1


def test_a_level_without_controls_is_refused(random):
    region = np.arange(60) % 10
    table = build_table(random.normal(size=(60, 3)), np.where(region == 0, 2, 99), region=region)
    with pytest.raises(wl.InputError, match="too little overlap"):
        wl.did(table, features="region", categorical="region", **ROLES)


@pytest.mark.parametrize(
    ("method", "starts", "noise_exponent"),
    [("synthetic", [8], 0.5), ("synthetic", [8], 1), ("cohorts", [7, 8], 1), ("cohorts", [1], 1)],
)
def test_intervals_cover_when_the_largest_units_are_treated(random, method, starts, noise_exponent):
    results = []
    for _ in range(80):
        size = np.sort(random.lognormal(size=20))[::-1, None]
        outcomes = 100 * size + size**noise_exponent * random.normal(size=(20, max(starts) + 2))
        table = build_table(outcomes, np.array(starts + [99] * (20 - len(starts))))
        results.append(wl.did(table, method=method, **ROLES))
    assert compute_null_coverage(results) >= 0.88
    assert sum(result.pretrend.passed is False for result in results) <= 6


@pytest.mark.parametrize("method", ["synthetic", "cohorts"])
def test_the_standard_error_follows_the_treated_units_own_noise(random, method):
    noise = random.normal(size=(30, 41))
    noise[:2] *= 10
    start = np.array([40, 40] + [99] * 28)
    base_period_count = 40 if method == "synthetic" else 1
    expected = 10 * np.sqrt((1 + 1 / base_period_count) / 2)
    table = build_table(noise[:20], start)
    assert wl.did(table, method=method, **ROLES).effect.se == pytest.approx(expected, rel=0.4)


def test_primal_and_dual_unit_weights_agree(random):
    columns, target = random.normal(size=(12, 40)), random.normal(size=12)
    np.testing.assert_allclose(_few_weights(columns, target, 5.0), _many_weights(columns, target, 5.0), atol=1e-5)


def test_equal_arms_get_the_two_sample_t_interval(random):
    outcomes = random.normal(size=(12, 2))
    changes = np.diff(outcomes).reshape(2, 6)
    margin = student_t.ppf(0.975, 10) * np.sqrt(changes.var(axis=1, ddof=1).sum() / 6)
    effect = wl.did(build_table(outcomes, np.repeat([1, 99], 6)), **ROLES).effect
    assert effect.high - effect.value == pytest.approx(margin)


def test_intervals_cover_with_35_unequal_clusters_on_an_unbalanced_panel(random):
    results = []
    for _ in range(200):
        cluster = np.repeat(np.arange(35), np.ceil(4 * random.lognormal(size=35)).astype(int))
        outcomes = random.normal(size=(35, 3))[cluster] + random.normal(size=(len(cluster), 3))
        table = build_table(outcomes, np.where(cluster < 10, 1 + cluster % 2, 99), cluster=cluster)
        results.append(wl.did(table.filter(random.random(len(table)) > 0.2), cluster="cluster", **ROLES))
    assert 0.925 <= compute_null_coverage(results) <= 0.985


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": "region"}, '--categorical names "region"'),
        ({"ignore": "region"}, "--features, which is empty"),
        ({"method": "synthetic", "cluster": "region"}, "takes no features, weights or clusters"),
    ],
)
def test_a_keyword_without_effect_raises(random, options, message):
    table = build_table(random.normal(size=(20, 4)), np.tile([3, 99], 10), region=np.arange(20) % 5)
    with pytest.raises(wl.InputError, match=message):
        wl.did(table, **ROLES, **options)
