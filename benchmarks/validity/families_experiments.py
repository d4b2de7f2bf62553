"""Randomized experiments with few clusters, small strata, rare events or imperfect compliance."""

from collections.abc import Iterator

import numpy as np
from checks import Check, Family, check_interval
from confounding import Random
from scipy.special import expit

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}


def draw_features(random: Random, row_count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Three features, and their part in the outcome."""
    features = random.normal(size=(3, row_count))
    return {f"x{index}": column for index, column in enumerate(features)}, random.uniform(0, 0.7, 3) @ features


def check_clusters(random: Random, row_count: int) -> Iterator[Check]:
    """10 to 14 clusters of more or less uneven size, half of them treated, with one feature of their own."""
    cluster_count = 2 * random.integers(5, 8)
    sizes = random.lognormal(0, random.uniform(0, 0.8), cluster_count)
    cluster = random.choice(cluster_count, row_count, p=sizes / sizes.sum())
    columns, baseline = draw_features(random, row_count)
    columns["x_store"] = random.normal(size=cluster_count)[cluster]
    baseline += random.uniform(0, 0.5) * columns["x_store"]
    treated = random.permutation(cluster_count)[cluster] % 2
    noise = random.uniform(0.1, 1) * random.normal(size=cluster_count)[cluster] + random.normal(size=row_count)
    columns |= {"store": cluster, "t": treated, "y": baseline + 0.3 * treated + noise}
    yield check_interval("ATE", wl.average_effect(columns, **ROLES, cluster="store", randomized=True), 0.3)


def check_strata(random: Random, row_count: int) -> Iterator[Check]:
    """Strata of 20 rows, with 5 to 15 treated in each."""
    stratum, rank = np.divmod(np.arange(row_count), 20)
    stratum_count = stratum[-1] + 1
    columns, baseline = draw_features(random, row_count)
    treated = 1 * (rank < random.integers(*random.choice([(10, 11), (5, 16)]), stratum_count)[stratum])
    level = random.uniform(0, 2) * random.normal(size=stratum_count)[stratum]
    columns |= {"block": stratum, "t": treated, "y": baseline + level + 0.3 * treated + random.normal(size=row_count)}
    yield check_interval("ATE", wl.average_effect(columns, **ROLES, strata="block", randomized=True), 0.3)


def check_rare_events(random: Random, row_count: int) -> Iterator[Check]:
    """Conversions in 0.5 to 3% of rows, or their lognormal amounts, with 10 to 50% treated."""
    columns, baseline = draw_features(random, row_count)
    treated = random.random(row_count) < random.uniform(0.1, 0.5)
    rate, lift = 2 * random.uniform(0.005, 0.03) * expit(baseline), random.uniform(0, 0.5)
    amount = random.lognormal(-0.5, 1, row_count) if random.random() < 0.5 else 1.0
    columns |= {"t": 1 * treated, "y": amount * (random.random(row_count) < rate * (1 + lift * treated))}
    yield check_interval("ATE", wl.average_effect(columns, **ROLES, randomized=True), lift * rate.mean())


def check_instrument(random: Random, row_count: int) -> Iterator[Check]:
    columns, baseline = draw_features(random, row_count)
    invited, motivation = random.integers(0, 2, row_count), random.normal(size=row_count)
    treated = motivation + random.uniform(0.8, 2) * invited + random.normal(size=row_count) > 1
    outcome = baseline + motivation + 0.5 * treated + random.normal(size=row_count)
    columns |= {"invited": invited, "t": 1 * treated, "y": outcome}
    yield check_interval("LATE", wl.average_effect(columns, **ROLES, instrument="invited"), 0.5)


RUN_COUNTS = {2_000: 1_000, 50_000: 50}
FAMILIES = [
    Family("experiment-clusters", check_clusters, RUN_COUNTS),
    Family("experiment-strata", check_strata, RUN_COUNTS),
    Family("experiment-rare-events", check_rare_events, RUN_COUNTS),
    Family("experiment-instrument", check_instrument, RUN_COUNTS),
]
