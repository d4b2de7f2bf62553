"""Confounding that additive terms and axis-aligned trees alone leave in place. Every true effect is 0."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}


def build_log(random, features, confounder):
    """`confounder` raises both the log odds of treatment and the outcome."""
    confounder = (confounder - confounder.mean()) / confounder.std()
    treated = random.random(len(confounder)) < 0.1 + 0.8 * expit(1.5 * confounder)
    return features | {"t": treated, "y": confounder + random.normal(size=len(confounder))}


def name_columns(matrix):
    return {f"x{index}": column for index, column in enumerate(matrix.T)}


def assert_unbiased_and_narrow(log):
    effect = wl.average_effect(log, **ROLES)
    assert abs(effect.value) < 3 * effect.se
    assert effect.se < 4 / np.sqrt(len(log["y"]))  # the true propensity and means give about 2.5


@pytest.mark.parametrize("link", [np.sign, np.abs, lambda index: np.sin(2 * index)], ids=["threshold", "abs", "sine"])
def test_average_effect_adjusts_for_a_function_of_one_index(random, link):
    features = random.normal(size=(20_000, 12))
    weights = random.uniform(0.5, 1.5, 12)
    assert_unbiased_and_narrow(
        build_log(random, name_columns(features), link(features @ weights / np.linalg.norm(weights)))
    )


def test_average_effect_adjusts_for_two_indices(random):
    features = random.normal(size=(30_000, 10))
    first, second = features[:, :6].sum(axis=1) / 6**0.5, features[:, 4:] @ [1, -1, 1, -1, 1, -1] / 6**0.5
    assert_unbiased_and_narrow(build_log(random, name_columns(features), 2 * (first > 0.3) + np.abs(second)))


def test_average_effect_adjusts_for_a_score_of_logarithms(random):
    logarithms = random.normal(size=(20_000, 8))
    assert_unbiased_and_narrow(build_log(random, name_columns(np.exp(logarithms)), np.sign(logarithms.sum(axis=1))))


@pytest.mark.parametrize("part", ["weekday", "day", "month", "hour"])
def test_average_effect_adjusts_for_calendar_parts(random, part):
    moments = pl.Series(np.datetime64("2015-01-01", "ms") + random.integers(0, 3650 * 1440, 10_000) * 60_000)
    values = getattr(moments.dt, part)().to_numpy()
    assert_unbiased_and_narrow(build_log(random, {"x": moments}, 1.0 * (values >= np.quantile(values, 0.7))))


def test_calendar_parts_are_read_in_the_columns_time_zone(random):
    moments = pl.Series(np.datetime64("2024-01-01", "ms") + random.integers(0, 700 * 1440, 10_000) * 60_000)
    moments = moments.dt.convert_time_zone("Asia/Kolkata")
    is_office_time = (moments.dt.weekday() < 6) & moments.dt.hour().is_between(9, 17)
    assert_unbiased_and_narrow(build_log(random, {"x": moments}, 1.0 * is_office_time.to_numpy()))


@pytest.mark.parametrize(
    "as_stored", [np.int64, lambda codes: np.char.add("zone ", codes.astype(str))], ids=["integer", "text"]
)
def test_did_adjusts_for_trends_that_differ_between_many_codes(random, as_stored):
    level = random.integers(0, 300, 4000)
    trend = random.normal(size=300)[level]
    treated = random.random(4000) < 0.1 + 0.6 * expit(1.5 * trend)
    unit, period = np.indices((4000, 2)).reshape(2, -1)
    panel = {"unit": unit, "period": period, "x": as_stored(random.permutation(300)[level] + 10_000)[unit]}
    panel |= {"t": treated[unit] & (period == 1), "y": 3 * trend[unit] * period + 0.5 * random.normal(size=8000)}
    effect = wl.did(panel, unit="unit", time="period", **ROLES).effect
    assert abs(effect.value) < 3 * effect.se < 0.15


@pytest.mark.parametrize("as_stored", [np.int64, str, lambda codes: codes << 36], ids=["integer", "text", "long"])
def test_average_effect_adjusts_for_integer_codes(random, as_stored):
    level = random.integers(0, 300, 12_000)
    codes = random.choice(90_000, 300, replace=False)[level] + 10_000
    stored = codes.astype(str) if as_stored is str else as_stored(codes)
    assert_unbiased_and_narrow(build_log(random, {"x": stored}, random.normal(size=300)[level]))


def test_a_count_with_a_smooth_effect_is_not_taken_for_a_code(random):
    count = random.integers(0, 200, 6000)
    log = build_log(random, {"x": count}, np.sqrt(count))
    model = wl.CausalBoosting().fit({"x": count}, log["y"], treatment=log["t"])
    assert model.support_.list_confounding_labels(model.encoder_.layout) == []


def test_analyze_promises_nothing_when_a_score_decided_treatment(random):
    features = random.normal(size=(20_000, 10))
    log = build_log(random, name_columns(features), np.sign(features.sum(axis=1)))
    result = wl.analyze(log, **ROLES, cost=0.03)
    assert not result.targeting_proven
    assert not result.scores["recommended"].cast(pl.Boolean).any()


def test_intervals_cover_when_the_models_cannot_fit_the_confounding():
    """Kang and Schafer (2007). The correction and its allowance must make up for what the learner misses."""
    covered = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        latent = random.normal(size=(4, 5000))
        first, second, third, fourth = latent
        features = [
            np.exp(first / 2),
            second / (1 + np.exp(first)),
            (first * third / 25 + 0.6) ** 3,
            (second + fourth + 20) ** 2,
        ]
        treated = random.random(5000) < expit([-1, 0.5, -0.25, -0.1] @ latent)
        outcome = [27.4, 13.7, 13.7, 13.7] @ latent + random.normal(size=5000)
        effect = wl.average_effect(name_columns(np.array(features).T) | {"t": treated, "y": outcome}, **ROLES)
        covered.append(effect.low < 0 < effect.high)
    assert sum(covered) >= 7


def test_a_saved_model_keeps_its_derived_features(random, tmp_path):
    features = name_columns(random.normal(size=(6000, 6)))
    score, level, day = sum(features.values()), random.integers(0, 40, 6000), random.integers(0, 700, 6000)
    features |= {"x_code": level * 7919 % 1000, "x_date": np.datetime64("2024-01-01") + day}
    log_odds = 2 * np.sign(score) + 1.5 * random.normal(size=40)[level] + 2 * (day % 7 > 4) - 2
    model = wl.CausalBoosting().fit(features, random.normal(size=6000), treatment=random.random(6000) < expit(log_odds))
    model.save(tmp_path / "model.whylift")
    (booster,) = wl.load(tmp_path / "model.whylift").support_.boosters
    assert [type(one).__name__ for one in booster.derivations] == ["CalendarParts", "IntegerCodes", "LinearIndices"]
    supported = model.supported(features)
    assert 0 < supported.mean() < 1
    assert np.array_equal(wl.load(tmp_path / "model.whylift").supported(features), supported)


def test_the_standard_error_on_the_401k_data_is_in_doublemls_range(public_data):
    features = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    effect = wl.average_effect(public_data / "pension_401k.csv", treatment="e401", outcome="net_tfa", features=features)
    assert 1000 < effect.se <= 1350
    assert abs(effect.value - 8400) < effect.se  # DoubleML's four learners give 8,048 to 8,850


def test_row_order_changes_nothing_beyond_the_pilot_sample():
    table = pl.DataFrame(wl.datasets.simulate(90_000, 6, effect="steps", confounding="mild").columns())
    first, second = (
        wl.average_effect(rows, treatment="treatment", outcome="y", features="x*") for rows in (table, table.reverse())
    )
    assert (first.value, first.se) == pytest.approx((second.value, second.se), rel=1e-6)
