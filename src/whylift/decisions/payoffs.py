"""The benefit of an offer, as far as response rates determine it (Li and Pearl 2019).

Each bound is the tightest of a few linear functions of seven rates: 1; the response with the offer and without it;
and where people chose for themselves, the shares that took it and responded, took it and did not, declined it and
responded, and declined it and did not.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from whylift.arrays import Floats
from whylift.errors import InputError, finite, listed

TYPES = ("complier", "always_taker", "never_taker", "defier")
ONE, TREATED, CONTROL, TOOK_YES, TOOK_NO, DECLINED_YES, DECLINED_NO = np.eye(7)
_EFFECT, _RESPONDED = TREATED - CONTROL, TOOK_YES + DECLINED_YES
_LEAST_COMPLIERS = np.array([0 * ONE, _EFFECT, _RESPONDED - CONTROL, TREATED - _RESPONDED])
_MOST_COMPLIERS = np.array([TREATED, ONE - CONTROL, TOOK_YES + DECLINED_NO, _EFFECT + DECLINED_YES + TOOK_NO])


@dataclass(frozen=True)
class Payoffs:
    """What making the offer gains, over not making it, from each type of person."""

    complier: float  # responds only with the offer
    always_taker: float
    never_taker: float
    defier: float  # responds only without it

    @classmethod
    def of(cls, given: Any) -> Payoffs:
        if isinstance(given, Payoffs):
            return given
        if isinstance(given, Mapping) and set(given) == set(TYPES):
            given = [given[name] for name in TYPES]
        if isinstance(given, Mapping | str) or np.ndim(given) != 1 or len(given) != len(TYPES):
            raise InputError(f"--payoffs is {given!r}. Give four numbers, for {listed(TYPES)}: as 100,-60,0,-140.")
        return cls(*(finite(f"The payoff of a {name}", value) for name, value in zip(TYPES, given, strict=True)))

    @property
    def slope(self) -> float:
        """Of the benefit in the share of compliers, which no data identifies."""
        slope = self.complier - self.always_taker - self.never_taker + self.defier
        return slope if abs(slope) > 1e-12 * max(map(abs, astuple(self))) else 0.0

    def pieces(self, observed: bool = False, no_defiers: bool = False) -> tuple[Floats, Floats]:
        """(functions, rates): the benefit is at least each of the first, and at most each of the second."""
        rest = (self.always_taker - self.defier) * TREATED + self.defier * CONTROL + self.never_taker * (ONE - CONTROL)
        if no_defiers or not self.slope:
            return ((rest + self.slope * _EFFECT)[None],) * 2
        ends = [rest + self.slope * end[: 4 if observed else 2] for end in (_LEAST_COMPLIERS, _MOST_COMPLIERS)]
        return (ends[0], ends[1]) if self.slope > 0 else (ends[1], ends[0])

    def bounds(self, rates: Floats, no_defiers: bool = False) -> tuple[Floats, Floats]:
        """For each row of rates. Where noise makes a trial and observed rates cross, the bounds meet between."""
        lower, upper = (rates @ side[:, : rates.shape[1]].T for side in self.pieces(rates.shape[1] > 3, no_defiers))
        low, high = lower.max(axis=1), upper.min(axis=1)
        middle = ((low + high) / 2).clip(lower[:, :2].max(axis=1), upper[:, :2].min(axis=1))
        return np.where(low > high, middle, low), np.where(low > high, middle, high)

    def tightest(self, rates: Floats, no_defiers: bool = False) -> tuple[Floats, Floats]:
        """(rows, rates): the functions that set each row's bounds. They are bounds even if the rates are wrong."""
        lower, upper = (side[:, : rates.shape[1]] for side in self.pieces(rates.shape[1] > 3, no_defiers))
        return lower[(rates @ lower.T).argmax(axis=1)], upper[(rates @ upper.T).argmin(axis=1)]


def trial_rates(by_arm: Floats, one: float = 1.0) -> Floats:
    """The first three rates, from a column for the control and one for the offer."""
    return np.column_stack([np.full(len(by_arm), one), by_arm[:, 1], by_arm[:, 0]])


def chosen_rates(takes: Floats, if_taken: Floats, if_declined: Floats) -> Floats:
    """The last four rates, from the chance of taking the offer and those of responding."""
    return np.column_stack(
        [takes * if_taken, takes * (1 - if_taken), (1 - takes) * if_declined, (1 - takes) * (1 - if_declined)]
    )
