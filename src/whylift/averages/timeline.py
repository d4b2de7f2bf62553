"""What each difference-in-differences method yields: an effect, and its course over time."""

from dataclasses import dataclass, field

import polars as pl

from whylift.estimate import Estimate

_FALSE_ALARM = 0.01


@dataclass(frozen=True, repr=False)
class Pretrend:
    """A test that the arms ran parallel before treatment. Passing it does not prove that they would have after."""

    p_value: float | None  # None with one earlier period

    @property
    def passed(self) -> bool | None:
        return None if self.p_value is None else self.p_value >= _FALSE_ALARM

    def __repr__(self) -> str:
        if self.p_value is None:
            return "With so few earlier periods or units, parallel trends cannot be checked."
        found = "show no clear departure from parallel trends" if self.passed else "were not parallel"
        return f"The periods before treatment {found} (p = {self.p_value:.2g})."


@dataclass(frozen=True)
class Timeline:
    method: str
    effect: Estimate
    events: dict[int, tuple[Estimate, int]]  # by periods since the start: the effect, and the treated units in it
    pretrend: Pretrend
    paths: list[dict[str, float]]  # each arm's mean outcome, by the same periods
    treated: int  # units in the effect
    notes: list[str] = field(default_factory=list)

    def table(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "period": period,
                "effect": effect.value,
                "se": effect.se,
                "low": effect.low,
                "high": effect.high,
                "units": units,
            }
            for period, (effect, units) in sorted(self.events.items())
        )
