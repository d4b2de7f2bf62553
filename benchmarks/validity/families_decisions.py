"""The main job's effect, promised gain and verdict on a confounded log."""

from collections.abc import Iterator

import numpy as np
from checks import Check, Family, check_interval, check_verdict
from confounding import Random, draw_confounding, simulate_log

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}


def check_analysis(random: Random, row_count: int) -> Iterator[Check]:
    """In half of the runs the effect is zero, so any treatment or targeting is a false verdict."""
    is_null = random.random() < 0.5
    outcome_type = random.choice(["continuous", "binary"])
    log = simulate_log(random, draw_confounding(random, row_count), outcome_type, 0 if is_null else 2)
    cost = 0.001 if is_null else 0.7 * log.effect.mean()
    result = wl.analyze(log.columns, **ROLES, cost=cost)
    yield check_interval("analyze: effect", result.effects[1], log.effect.mean())
    is_recommended = result.scores["recommended"].to_numpy() == 1
    true_gain = np.sum((log.effect - cost) * is_recommended)
    yield check_verdict("analyze: gain overpromised", result.gain.low > true_gain)
    if is_null:
        yield check_verdict("analyze: treats on no effect", is_recommended.any())
        yield check_verdict("analyze: targeting proven", result.targeting_proven)


FAMILIES = [Family("analyze", check_analysis, {2_000: 1_000, 50_000: 50})]
