"""The mean effect of one more unit of a confounded dose, and the band of its response curve."""

from collections.abc import Iterator

import numpy as np
from checks import Check, Family, check_bound, check_interval
from confounding import Random, draw_confounding, standardize
from scipy.special import expit

import whylift as wl


def check_dose(random: Random, row_count: int) -> Iterator[Check]:
    """A skewed count or amount, with a concave, convex or linear response. A third of outcomes are binary."""
    confounding = draw_confounding(random, row_count)
    shape = random.uniform(1, 5)
    dose = random.gamma(shape, 3 / shape * np.exp(random.uniform(0.1, 0.4) * standardize(confounding.propensity)))
    is_count = random.random() < 0.5
    dose = random.poisson(dose) if is_count else dose
    responses = [
        lambda dose: 1 - np.exp(-dose / 3),
        np.log1p,
        lambda dose: (dose / 5 + 0.2) ** 1.5,
        lambda dose: dose / 10,
    ]
    respond = responses[random.integers(len(responses))]
    level = random.uniform(0.2, 0.8) * confounding.baseline
    if random.random() < 1 / 3:
        link, level = expit, level + random.uniform(-3, -1)
        outcome = 1 * (random.random(row_count) < link(level + respond(dose)))
    else:
        link, outcome = np.positive, level + respond(dose) + random.normal(size=row_count)
    columns = confounding.columns | {"dose": dose, "y": outcome}
    result = wl.dose_response(columns, treatment="dose", outcome="y", features="x*")
    step = 1 if is_count else 1e-5
    true_effect = np.mean(link(level + respond(dose + step)) - link(level + respond(dose))) / step
    yield check_interval("one more unit", result.slope, true_effect)
    grid, low, high = (result.curve[name].to_numpy() for name in ("dose", "low", "high"))
    true_curve = link(level[:, None] + respond(grid)).mean(axis=0)
    yield check_bound("curve", ((low <= true_curve) & (true_curve <= high)).all())


FAMILIES = [Family("dose", check_dose, {2_000: 1_000, 50_000: 50})]
