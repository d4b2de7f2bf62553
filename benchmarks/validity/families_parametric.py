"""Weighting, linear and matching estimators, where their linear and logistic models hold."""

from collections.abc import Iterator

from checks import Check, Family, check_interval
from confounding import Random, draw_index, draw_normal_features
from scipy.special import expit

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "x*"}


def check_parametric(random: Random, row_count: int) -> Iterator[Check]:
    features = draw_normal_features(random, row_count)
    score = draw_index(random, features)
    treated = random.random(row_count) < expit(random.uniform(0.3, 0.9) * score + random.uniform(-1, 0))
    outcome = random.uniform(0.3, 1) * score + draw_index(random, features) + random.normal(size=row_count)
    columns = {f"x{index}": column for index, column in enumerate(features.T)}
    columns |= {"t": 1 * treated, "y": outcome + 0.2 * treated}
    for method in ("linear", "ipw", "overlap", "entropy"):
        yield check_interval(method, wl.average_effect(columns, **ROLES, method=method), 0.2)
    yield check_interval("match", wl.match(columns, **ROLES).effect(), 0.2)


FAMILIES = [Family("parametric", check_parametric, {2_000: 1_000, 50_000: 50})]
