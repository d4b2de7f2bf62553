"""A small randomized trial beside a large observational table that has an unobserved confounder."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from checks import Check, Family, check_interval
from scipy.special import expit

import whylift as wl

FEATURE_COUNT = 5


def simulate_trial(random: np.random.Generator, row_count: int) -> Iterator[Check]:
    """The trial is often a biased sample of the units, along a direction that modifies the effect."""
    features = random.normal(size=(row_count, FEATURE_COUNT))
    directions = random.normal(size=(FEATURE_COUNT, 3))
    prognosis, modifier, assignment = (features @ (directions / np.linalg.norm(directions, axis=0))).T
    selection = random.choice([0, random.uniform(0.2, 0.7)]) * np.tanh(modifier + 0.5 * prognosis)
    is_trial = random.random(row_count) < min(0.15, 3_000 / row_count) * 2 * expit(2 * selection)
    unobserved = random.uniform(0, 1) * random.normal(size=row_count)
    propensity = np.where(is_trial, random.uniform(0.3, 0.7), expit(0.7 * assignment + 0.4 * prognosis + unobserved))
    treatment = random.random(row_count) < propensity
    baseline = prognosis + random.uniform(0, 1) * np.sin(2 * features[:, 0]) + unobserved
    effect = random.normal(0, 0.5) + random.uniform(0, 0.8) * random.choice([modifier, np.sign(modifier)])
    if random.random() < 0.4:
        intercept = random.uniform(-2.5, 0)
        control_mean, treated_mean = expit(intercept + baseline), expit(intercept + baseline + effect)
        outcome = random.random(row_count) < np.where(treatment, treated_mean, control_mean)
        effect = treated_mean - control_mean
    else:
        outcome = baseline + treatment * effect + random.standard_t(random.uniform(3, 10), row_count)
    table = pl.DataFrame({f"x{index}": column for index, column in enumerate(features.T)})
    table = table.with_columns(treatment=treatment, y=outcome, is_trial=is_trial)
    estimate = wl.average_effect(table, treatment="treatment", outcome="y", features="x*", trial_column="is_trial")
    yield check_interval("average_effect: trial_column", estimate, effect.mean())


FAMILIES = [Family("trial_beside_log", simulate_trial, {2_000: 1_000, 50_000: 50})]
