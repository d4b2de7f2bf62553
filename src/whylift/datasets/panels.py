"""Units followed over time, treated for reasons that nobody recorded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit

from whylift.arrays import Floats, Integers
from whylift.datasets.shapes import true_effect


@dataclass(frozen=True)
class PanelSimulation:
    X: Floats
    treatment: Integers
    history: Floats  # (units, periods before)
    y: Floats  # (units, periods after)
    effect: Floats  # shaped as y

    def long(self) -> pl.DataFrame:
        """With a row for each `unit` and `period`; `treated` is 1 while treated."""
        values = np.hstack([self.history, self.y])
        unit, period = np.indices(values.shape).reshape(2, -1)
        treated = self.treatment[unit] * (period >= self.history.shape[1])
        features = {f"x{at}": column[unit] for at, column in enumerate(self.X.T)}
        return pl.DataFrame({"unit": unit, "period": period, "treated": treated, "y": values.ravel(), **features})


def simulate_panel(
    units: int = 20_000,
    features: int = 20,
    *,
    before: int = 8,
    after: int = 4,
    parallel: float = 1.0,
    trends: Literal["features", "hidden"] = "features",
    treated_share: float = 0.3,
    effect: str = "smooth",
    random_state: int = 0,
) -> PanelSimulation:
    """Each unit has a hidden level, which sways its treatment, and autoregressive noise.

    As `parallel` falls from 1 to 0, units that are likelier to be treated get steeper trends: by their
    features, or for a hidden reason. The effect grows over the later periods.
    """
    random, periods = np.random.default_rng(random_state), before + after
    x, (level, drift) = random.standard_normal((units, features)), random.standard_normal((2, units))
    visible = np.tanh(x[:, 0]) + 0.8 * (x[:, 3] > 0.3) - 0.3
    pull = 0.8 * level + 0.7 * visible + 0.8 * drift * (trends == "hidden") + random.logistic(size=units)
    treatment = (pull > np.quantile(pull, 1 - treated_share)).astype(np.int64)

    noise = random.standard_normal((units, periods))
    for period in range(1, periods):
        noise[:, period] = 0.5 * noise[:, period - 1] + np.sqrt(0.75) * noise[:, period]
    time, slope = np.arange(periods), 0.25 * (1 - parallel) * (drift if trends == "hidden" else visible)
    baseline = 5 + 2 * level + x[:, 1] + np.abs(x[:, 4])
    values = baseline[:, None] + np.outer(slope, time) + 0.1 * time + 0.5 * np.sin(time) + noise
    shift = np.outer(
        true_effect(effect, x) + 0.5 * (effect != "none"), np.linspace(0.7, 1.3, after) if after > 1 else [1.0]
    )
    return PanelSimulation(x, treatment, values[:, :before], values[:, before:] + treatment[:, None] * shift, shift)


def credit_limits(customers: int = 10_000, *, random_state: int = 0) -> pl.DataFrame:
    """A year of monthly `spend` and `overdue` balances. A bank raised some limits in July, August or September.

    It picked customers who spent much and whose spending was growing, by judgement that it did not record.
    `true_spend_effect` and `true_overdue_effect` hold what a raise adds each month; they are no features.
    """
    random = np.random.default_rng(random_state)
    wealth, growth = random.standard_normal((2, customers))
    usage, score = random.beta(2, 3, customers), random.normal(680, 60, customers).round()
    raised = random.random(customers) < expit(-1 + 0.8 * wealth + 0.7 * growth + (score - 680) / 120)
    start = np.where(raised, random.integers(6, 9, customers), 12)
    more_spend, more_overdue = 240 * expit((usage - 0.5) * 10), 30 * usage * expit((650 - score) / 25)

    customer, month = np.indices((customers, 12)).reshape(2, -1)
    on = month >= start[customer]
    spend = (
        1500
        + 250 * wealth[customer]
        + 14 * growth[customer] * month
        + 60 * np.sin(month)
        + random.normal(0, 90, len(on))
    )
    overdue = 120 - 12 * wealth[customer] - 0.2 * (score[customer] - 680) + random.normal(0, 12, len(on))
    return pl.DataFrame(
        {
            "customer": customer + 1,
            "month": (np.datetime64("2026-01") + month).astype("datetime64[D]"),
            "raised": on.astype(np.int64),
            "spend": (spend + on * more_spend[customer]).round(2),
            "overdue": (overdue + on * more_overdue[customer]).round(2),
            "limit_usage": usage.round(3)[customer],
            "credit_score": score[customer],
            "region": random.choice(["north", "south", "east", "west"], customers)[customer],
            "true_spend_effect": more_spend[customer],
            "true_overdue_effect": more_overdue[customer],
        }
    )
