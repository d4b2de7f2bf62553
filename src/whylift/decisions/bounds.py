"""Bounds on an offer's benefit and on each type's share, with their sampling error."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np

from whylift.arrays import Floats
from whylift.decisions.payoffs import TYPES, Payoffs
from whylift.decisions.rates import Rates
from whylift.estimate import Estimate, critical_value, rounded

WORTH_IT, NOT_WORTH_IT, UNDECIDED = "worth it", "not worth it", "undecided"
_NEAR = 2.0  # standard errors within which another function might be the one that binds


@dataclass(frozen=True, repr=False)
class Bounds:
    """The range that the rates allow. `interval` widens it to cover the whole true range despite sampling error."""

    low: float
    high: float
    low_se: float
    high_se: float
    midpoint_se: float
    interval: tuple[float, float]
    level: float

    @classmethod
    def of(cls, payoffs: Payoffs, rates: Rates, no_defiers: bool = False, level: float = 0.95) -> Bounds:
        lower, upper = payoffs.pieces(len(rates.values) > 3, no_defiers)
        low, high = (float(end[0]) for end in payoffs.bounds(rates.values[None], no_defiers))
        first, last = (side[0] for side in payoffs.tightest(rates.values[None], no_defiers))
        errors = map(float, rates.error_of(np.array([first, last, (first + last) / 2])))
        ends = min(low, _at_least(lower, rates, level)), max(high, -_at_least(-upper, rates, level))
        least, most = min(astuple(payoffs)), max(astuple(payoffs))
        low, high, start, end = np.clip([low, high, *ends], least, most).tolist()
        return cls(low, high, *errors, (start, end), level)  # type: ignore[call-arg, arg-type]

    @property
    def midpoint(self) -> float:
        return (self.low + self.high) / 2

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: getattr(self, name) for name in ("low", "high", "midpoint", "low_se", "high_se", "midpoint_se")
        }
        return figures | {"interval": list(self.interval)}

    def __repr__(self) -> str:
        error = max(self.low_se, self.high_se)
        low, high, middle, start, end = (
            rounded(x, error) for x in (self.low, self.high, self.midpoint, *self.interval)
        )
        span = f"exactly {low}" if self.low == self.high else f"{low} to {high}, midpoint {middle}"
        return f"{span} ({self.level * 100:.3g}% interval {start} to {end})"


@dataclass(frozen=True, repr=False)
class Objective:
    """What an A/B test is often judged by, and the payoffs under which that is the benefit."""

    formula: str
    payoffs: Payoffs
    estimate: Estimate

    def __repr__(self) -> str:
        implied = ", ".join(f"{value:g}" for value in astuple(self.payoffs))
        return f"{self.formula} = {self.estimate}, as if the payoffs were {implied}"


@dataclass(frozen=True, repr=False)
class BenefitBounds(Bounds):
    """The mean benefit of making the offer to one of these people."""

    payoffs: Payoffs
    exact: Estimate | None  # where the payoffs, or there being no defiers, identify it
    shares: dict[str, Bounds]  # of each type
    objectives: tuple[Objective, Objective]
    rates: Rates
    no_defiers: bool
    group_count: int = 1  # of the groups that are examined together

    @classmethod
    def given(cls, payoffs: Payoffs, rates: Rates, no_defiers: bool = False, level: float = 0.95) -> BenefitBounds:
        if no_defiers:
            rates.refuse_defiers()
        own = Bounds.of(payoffs, rates, no_defiers, level)
        exact = Estimate.of(own.low, own.low_se, level=level) if no_defiers or not payoffs.slope else None

        def objective(loss: float) -> Objective:
            implied = Payoffs(payoffs.complier, payoffs.complier + loss, 0.0, loss)
            function = implied.pieces()[0][0]
            formula = f"{payoffs.complier:g} × treated rate {'+' if loss > 0 else '−'} {abs(loss):g} × control rate"
            return Objective(formula, implied, Estimate.of(rates.of(function), rates.error_of(function), level=level))

        objectives = objective(-payoffs.complier), objective(payoffs.defier)
        shares = type_shares(rates, no_defiers, level)
        return cls(
            **vars(own),
            payoffs=payoffs,
            exact=exact,
            shares=shares,
            objectives=objectives,
            rates=rates,
            no_defiers=no_defiers,
        )

    @property
    def verdict(self) -> str:
        """Allows for sampling error, simultaneously over `group_count` groups (Bonferroni)."""
        level = 1 - (1 - self.level) / self.group_count
        low, high = Bounds.of(self.payoffs, self.rates, self.no_defiers, level).interval
        return WORTH_IT if low > 0 else NOT_WORTH_IT if high < 0 else UNDECIDED

    def varying(self, name: str, values: Floats) -> list[Bounds]:
        """The bounds as one type's payoff takes each of these values."""
        changed = (replace(self.payoffs, **{name: value}) for value in values)
        return [Bounds.of(payoffs, self.rates, self.no_defiers, self.level) for payoffs in changed]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "verdict": self.verdict,
            "exact": self.exact and self.exact.to_dict(),
            "rates": dict(zip(("treated", "control"), self.rates.values[1:3].tolist(), strict=True)),
            "shares": {name: share.to_dict() for name, share in self.shares.items()},
            "objectives": [
                {"formula": one.formula, "payoffs": asdict(one.payoffs), **one.estimate.to_dict()}
                for one in self.objectives
            ],
        }

    def __repr__(self) -> str:
        lines = [f"Benefit per person: {super().__repr__()}: {self.verdict}.", "Shares:"]
        lines += [f"  {name.replace('_', '-')}s: {share}" for name, share in self.shares.items()]
        return "\n".join([*lines, "A/B objectives:", *(f"  {objective}" for objective in self.objectives)])


def type_shares(rates: Rates, no_defiers: bool = False, level: float = 0.95) -> dict[str, Bounds]:
    """A type's share is the benefit when it alone pays 1."""
    return {
        name: Bounds.of(Payoffs(*only), rates, no_defiers, level) for name, only in zip(TYPES, np.eye(4), strict=True)
    }


def _at_least(functions: Floats, rates: Rates, level: float) -> float:
    """A lower confidence limit for the greatest of them, allowing for those that could be it (Bonferroni)."""
    values, errors = rates.of(functions), rates.error_of(functions)
    best = int(np.argmax(values))
    near = values[best] - values <= _NEAR * rates.error_of(functions - functions[best])
    rivals = max(1, int(np.count_nonzero(near & (errors > 0))))
    return float((values - critical_value(1 - (1 - level) / rivals) * errors).max())
