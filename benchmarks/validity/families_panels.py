"""Panels: `did` by both methods, its pre-trend verdict, and `analyze` with history. A size is a number of units."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from checks import Check, Family, check_interval, check_verdict
from scipy.special import expit

import whylift as wl

ROLES = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}
NEVER = 10_000  # the start of a unit that is never treated


def draw_noise(random: np.random.Generator, unit_count: int, period_count: int) -> np.ndarray:
    """Stationary AR(1) noise with normal, heavy-tailed or skewed innovations."""
    shape = (unit_count, period_count)
    match random.integers(3):
        case 0:
            noise = random.normal(size=shape)
        case 1:
            noise = random.standard_t(5, shape) / np.sqrt(5 / 3)
        case _:
            noise = (random.gamma(4, size=shape) - 4) / 2
    correlation = random.uniform(0, 0.8)
    for period in range(1, period_count):
        noise[:, period] = correlation * noise[:, period - 1] + np.sqrt(1 - correlation**2) * noise[:, period]
    return noise


def build_table(random, untreated, start, effect, missing_share=0.0, **unit_columns) -> pl.DataFrame:
    """Long format, with period effects added and a random share of rows absent."""
    unit, period = np.indices(untreated.shape).reshape(2, -1)
    is_treated = np.arange(untreated.shape[1]) >= start[:, None]
    outcome = untreated + random.normal(size=untreated.shape[1]) + is_treated * effect
    columns = {"unit": unit, "period": period, "treated": is_treated.ravel(), "y": outcome.ravel()}
    columns |= {name: values[unit] for name, values in unit_columns.items()}
    return pl.DataFrame(columns).filter(random.random(len(unit)) >= missing_share)


def check_did(table: pl.DataFrame, effect: float, first_effect: float | None = None, **options) -> Iterator[Check]:
    result = wl.did(table, **ROLES, blank_outcome="missing", **options)
    yield check_interval("did", result.effect, effect)
    event = result.event_study.row(by_predicate=pl.col("period") == 0, named=True)
    estimate = wl.Estimate(event["effect"], event["se"], event["low"], event["high"])
    yield check_interval("did, event period 0", estimate, effect if first_effect is None else first_effect)
    if result.pretrend.passed is not None:
        yield check_verdict("did, pre-trend test", not result.pretrend.passed)


def simulate_staggered(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """One to three cohorts, perhaps weighted, with effects that vary by unit and grow over time."""
    period_count = random.integers(4, 9)
    starts = random.choice(np.arange(1, period_count), random.integers(1, 4), replace=False)
    probabilities = random.dirichlet(np.full(len(starts) + 1, 6))
    start = random.choice([*starts, NEVER], unit_count, p=probabilities)
    level = random.normal(size=unit_count) + (start < NEVER)
    noise_scale = np.where(start < NEVER, random.uniform(0.5, 2), 1) * random.lognormal(0, 0.3, unit_count)
    untreated = level[:, None] + noise_scale[:, None] * draw_noise(random, unit_count, period_count)
    growth = random.uniform(0, 0.5)
    effect = random.normal(1, 0.5, (unit_count, 1)) + growth * (np.arange(period_count) - start[:, None])
    durations = period_count - starts
    truth = 1 + growth * np.average((durations - 1) / 2, weights=probabilities[:-1] * durations)
    table = build_table(random, untreated, start, effect, weight=random.lognormal(0, 0.5, unit_count))
    options = {"comparison": random.choice(["never", "not-yet"]), "weight": random.choice([None, "weight"])}
    return check_did(table, truth, 1.0, **options)


def simulate_unbalanced(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """Absent rows and late entry, and in half of the runs a full rollout."""
    period_count = random.integers(6, 9)
    start = random.choice([3, 4, random.choice([period_count - 1, NEVER])], unit_count)
    untreated = random.normal(start.clip(0, 9) / 3)[:, None] + draw_noise(random, unit_count, period_count)
    entry = random.choice(3, unit_count, p=[0.7, 0.2, 0.1])
    table = build_table(random, untreated, start, 1.0, random.uniform(0.05, 0.3), entry=entry)
    return check_did(table.filter(pl.col("period") >= pl.col("entry")), 1.0)


def simulate_clustered(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """35 clusters of unequal size, treated as wholes, with their own shocks, on an unbalanced panel."""
    cluster_count, period_count = 35, random.integers(5, 9)
    sizes = random.lognormal(0, random.uniform(0.3, 1.2), cluster_count)
    cluster = random.choice(cluster_count, unit_count, p=sizes / sizes.sum())
    starts = random.choice(np.arange(2, period_count), random.integers(1, 4))
    cluster_start = np.where(
        np.arange(cluster_count) < random.integers(6, 25), random.choice(starts, cluster_count), NEVER
    )
    shocks = random.uniform(0.1, 1) * draw_noise(random, cluster_count, period_count)
    untreated = random.normal(size=(unit_count, 1)) + shocks[cluster] + draw_noise(random, unit_count, period_count)
    table = build_table(random, untreated, cluster_start[cluster], 1.0, random.uniform(0, 0.3), cluster=cluster)
    return check_did(table, 1.0, cluster="cluster")


def draw_markets(random: np.random.Generator, unit_count: int, period_count: int, treated_count: int):
    """Outcomes whose noise grows with a lognormal size, and the treated units: the largest, or any."""
    size = np.sort(random.lognormal(0, 1, unit_count))[::-1, None]
    untreated = 100 * size + size ** random.choice([0, 0.5, 1]) * draw_noise(random, unit_count, period_count)
    treated = np.arange(treated_count) if random.random() < 0.5 else random.permutation(unit_count)[:treated_count]
    return untreated, treated


def simulate_synthetic(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """One treated market; in a tenth of the runs two to five, which may start in different periods."""
    first_start = random.integers(3, 21)
    treated_count = random.integers(2, 6) if random.random() < 0.1 else 1
    untreated, treated = draw_markets(random, unit_count, first_start + random.integers(2, 7), treated_count)
    start = np.full(unit_count, NEVER)
    start[treated] = first_start + random.integers(0, 2, treated_count)
    return check_did(build_table(random, untreated, start, 1.0), 1.0)


def simulate_few_treated(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """One to four treated markets, by the cohort method, with as little as one earlier period."""
    first_start = random.integers(1, 10)
    untreated, treated = draw_markets(random, unit_count, first_start + random.integers(2, 4), random.integers(1, 5))
    start = np.full(unit_count, NEVER)
    start[treated] = first_start + random.integers(0, 2, len(treated))
    return check_did(build_table(random, untreated, start, 1.0), 1.0, method="cohorts")


def draw_confounder(random: np.random.Generator, unit_count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A standardized nonlinear function of a lognormal and a normal feature, and those features."""
    log_size, other = random.normal(size=(2, unit_count))
    size = np.exp(random.uniform(0.5, 1.5) * log_size)
    confounder = [log_size, np.sqrt(size), 1.0 * (log_size > 0.5), np.abs(other), log_size + other][random.integers(5)]
    return (confounder - confounder.mean()) / confounder.std(), {"size": size, "other": other}


def simulate_skewed_features(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """Trends are parallel only given a nonlinear function of the features, which also drives treatment."""
    period_count = random.integers(3, 6)
    confounder, features = draw_confounder(random, unit_count)
    probability = expit(random.uniform(0.3, 1) * confounder.clip(-2.5, 2.5) - random.uniform(0, 1.5))
    start = np.where(random.random(unit_count) < probability, random.integers(2, period_count), NEVER)
    loadings = random.normal(0.3, 0.3, period_count).cumsum()
    untreated = np.outer(confounder, loadings) + draw_noise(random, unit_count, period_count)
    return check_did(build_table(random, untreated, start, 1.0, **features), 1.0, features=list(features))


def simulate_history(random: np.random.Generator, unit_count: int) -> Iterator[Check]:
    """Treatment follows a hidden level, a hidden trend and a feature with its own seasons; rows may be absent.

    In half of the runs that feature also sets the order of the rollout.
    """
    period_count = random.integers(7, 11)
    confounder, features = draw_confounder(random, unit_count)
    level, slope = random.normal(size=(2, unit_count))
    probability = expit(0.5 * (level + slope + confounder.clip(-2.5, 2.5)) - random.uniform(0, 1))
    starts = period_count - random.integers(1, 4, 2)
    is_first_cohort = random.random(unit_count) < expit(random.choice([0, 2]) * confounder)
    start = np.where(random.random(unit_count) < probability, np.where(is_first_cohort, *starts), NEVER)
    untreated = level[:, None] + np.outer(slope, random.uniform(0, 0.3) * np.arange(period_count))
    untreated += np.outer(confounder, random.normal(0, 0.4, period_count)) + draw_noise(random, *untreated.shape)
    table = build_table(random, untreated, start, 1.0, random.choice([0, 0.15]), **features)
    result = wl.analyze(table, **ROLES, features=list(features), blank_outcome="missing", n_jobs=1)
    yield check_interval("analyze", result.effects[True], 1.0)
    yield check_verdict("analyze, placebo test", not result.summary["history"]["trusted"])
    yield check_verdict("analyze, targeting", result.targeting_proven)


FAMILIES = [
    Family("did_staggered", simulate_staggered, {100: 1000, 20_000: 50}),
    Family("did_unbalanced", simulate_unbalanced, {200: 1000, 20_000: 50}),
    Family("did_clustered", simulate_clustered, {700: 1000, 20_000: 50}),
    Family("did_synthetic", simulate_synthetic, {30: 1000, 100: 50}),
    Family("did_few_treated", simulate_few_treated, {30: 1000, 2000: 50}),
    Family("did_skewed_features", simulate_skewed_features, {300: 1000, 20_000: 50}),
    Family("history", simulate_history, {400: 1000, 20_000: 200}),
]
