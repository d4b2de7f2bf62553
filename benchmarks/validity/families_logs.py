"""Averages and policy values from confounded logs."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from checks import Check, Family, check_interval
from confounding import (
    CONFOUNDINGS,
    Random,
    SimulatedLog,
    draw_confounding,
    simulate_kang_schafer,
    simulate_log,
    simulate_repeated_units,
)

from whylift.averages.average import effect_on
from whylift.data.roles import Roles
from whylift.data.study import build_study, open_table
from whylift.decisions.judge import Judge
from whylift.decisions.stakes import Stakes
from whylift.designs.choosing import gather_evidence
from whylift.evaluation.evaluate import rank

RUN_COUNTS = {2_000: 1_000, 200_000: 50}


def check_averages(simulate: Callable[[Random, int], SimulatedLog], random: Random, row_count: int) -> Iterator[Check]:
    """The steps of `average_effect`, `policy_value` and `evaluate`, on one shared fit of the nuisance models."""
    log = simulate(random, row_count)
    study = build_study(*open_table(log.columns, Roles.of("t", "y", features="x*", **log.keywords)))
    evidence = gather_evidence(study, randomized=False, seed=0)
    yield check_interval("ATE", effect_on(evidence, 0, "ate"), log.effect.mean())
    yield check_interval("ATT", effect_on(evidence, 0, "att"), log.effect[log.columns["t"] == 1].mean())
    is_selected = log.modifier > random.uniform(-0.7, 0.7)
    gain = Judge.of(evidence, Stakes.of(study.arms)).gain(1.0 * is_selected[:, None])
    yield check_interval("policy value", gain, np.mean(log.effect * is_selected))
    ranking = rank(evidence, log.modifier[:, None], [0])
    yield check_interval(
        "top third", ranking.mean_over(top := ranking.in_top(1 / 3)), np.average(log.effect, weights=top)
    )


def simulate_named(confound: Callable, outcome_type: str, random: Random, row_count: int) -> SimulatedLog:
    return simulate_log(random, confound(random, row_count), outcome_type)


SIMULATORS = {name: partial(simulate_named, confound, "continuous") for name, confound in CONFOUNDINGS.items()}
SIMULATORS |= {name: partial(simulate_named, draw_confounding, name) for name in ("binary", "rare", "heavy")}
SIMULATORS["repeated-units"] = simulate_repeated_units
FAMILIES = [
    *(Family(f"log-{name}", partial(check_averages, simulate), RUN_COUNTS) for name, simulate in SIMULATORS.items()),
    Family(
        "log-kang-schafer", partial(check_averages, simulate_kang_schafer), RUN_COUNTS | {20_000: 50}, min_coverage=0.85
    ),
]
