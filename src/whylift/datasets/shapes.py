"""Numeric test beds: an effect of a chosen shape, randomized or confounded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from whylift.arrays import Floats, Integers
from whylift.errors import InputError, listed, quoted

_EFFECTS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda x: np.zeros(len(x)),
    "flat": lambda x: np.full(len(x), 0.5),
    "linear": lambda x: 0.3 + 0.4 * x[:, 0] - 0.3 * x[:, 2] + 0.2 * x[:, 4],
    "smooth": lambda x: 2 * expit(2 * x[:, 0]) * expit(2 * x[:, 1] + 0.5) + 0.3 * np.sin(2 * x[:, 2]) - 0.3,
    "steps": lambda x: 1.0 * (x[:, 0] > 0.37) - 0.7 * (x[:, 1] > -0.2) * (x[:, 2] < 0.61) + 0.2,
}


def true_effect(shape: str, x: Floats) -> Floats:
    if shape not in _EFFECTS or x.shape[1] < 6:
        raise InputError(
            f"effect is {quoted(shape)} with {x.shape[1]} features. Give one of {listed(_EFFECTS)} and 6 or more."
        )
    return _EFFECTS[shape](x)


def baseline_of(x: Floats) -> Floats:
    return x[:, 0] + np.maximum(x[:, 1] + x[:, 3], 0) + 0.5 * np.sin(x[:, 3] * x[:, 4]) + 0.5 * (x[:, 2] > 0.8)


@dataclass(frozen=True)
class Simulation:
    X: Floats
    treatment: Integers
    y: Floats
    effect: Floats  # each row's true effect
    propensity: Floats

    def columns(self) -> dict[str, Floats | Integers]:
        """As a table, with features x0, x1 and so on, `treatment` and `y`."""
        return {f"x{at}": column for at, column in enumerate(self.X.T)} | {"treatment": self.treatment, "y": self.y}


def simulate(
    rows: int = 10_000,
    features: int = 20,
    *,
    effect: str = "smooth",
    confounding: Literal["none", "mild", "lognormal"] = "none",
    outcome: Literal["continuous", "binary", "zero-heavy"] = "continuous",
    treated_share: float = 0.5,
    random_state: int = 0,
) -> Simulation:
    """Draw rows whose `effect` is "none", "flat", "linear", "smooth" or "steps".

    Under confounding `treated_share` is the chance for a typical row. With "lognormal", x5 has a long tail
    that drives both the treatment and the outcome.
    """
    random = np.random.default_rng(random_state)
    x = random.standard_normal((rows, features))
    shift = true_effect(effect, x)
    baseline = baseline_of(x)
    log_odds = np.full(rows, np.log(treated_share / (1 - treated_share)))
    if confounding == "mild":
        log_odds += 0.6 * x[:, 0] + 0.8 * np.tanh(x[:, 1] + x[:, 3]) - 0.5 * (x[:, 2] > 0.8)
    elif confounding == "lognormal":
        log_odds += x[:, 5]
        x[:, 5] = np.exp(x[:, 5])
        baseline += 2 * x[:, 5]
    propensity = expit(log_odds)
    treatment = (random.random(rows) < propensity).astype(np.int64)
    if outcome == "continuous":
        return Simulation(x, treatment, baseline + shift * treatment + random.standard_normal(rows), shift, propensity)
    level = 0.5 * baseline - (1.5 if outcome == "binary" else 3.5)
    untreated, treated = expit(level), expit(level + shift)
    happened = random.random(rows) < np.where(treatment, treated, untreated)
    size = 1.0 if outcome == "binary" else 50 * random.lognormal(-0.32, 0.8, rows)
    return Simulation(
        x, treatment, happened * size, (treated - untreated) * (1 if outcome == "binary" else 50), propensity
    )
