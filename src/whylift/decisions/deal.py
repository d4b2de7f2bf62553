"""Costs, value and limits as users state them, and the outcomes that they need."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whylift.data.arms import Arms
from whylift.data.labels import find_column, matches
from whylift.data.roles import Roles
from whylift.data.study import Study, refuse_rows
from whylift.data.table import Table
from whylift.decisions.checks import require_one_offer, validate_limit
from whylift.decisions.payoffs import Payoffs
from whylift.decisions.stakes import ByArm, Limit, Stakes, costs_by_arm
from whylift.errors import InputError, finite, quoted


@dataclass(frozen=True)
class Deal:
    cost: ByArm | str = None  # a name is that of a column: the cost is then itself an outcome
    on_redemption: bool = False
    value: float | None = None
    budget: float | None = None
    cap: ByArm = None
    limit: Mapping[str, float] | None = None
    payoffs: Any = None
    prices: bool = False  # whether the control is a sale too, which then costs the same as any

    def __post_init__(self) -> None:
        validate_limit(self.limit)
        if self.on_redemption and (self.cost is None or isinstance(self.cost, str)):
            raise InputError("--on-redemption needs --cost: what each offer costs when it is used, as a number.")
        if self.payoffs is not None and (self.cost is not None or self.value is not None):
            raise InputError("--payoffs already say what everything costs and is worth. Leave out --cost and --value.")

    def added_to(self, roles: Roles) -> Roles:
        """With the cost's column and the limited ones among the outcomes."""
        named = [*[self.cost] * isinstance(self.cost, str), *(self.limit or {})]
        extra = [name for name in dict.fromkeys(map(str, named)) if not matches(name, roles.outcomes)]
        if (extra and roles.history) or (
            (self.on_redemption or self.payoffs is not None) and (roles.history or roles.time)
        ):
            raise InputError(
                "With history, --on-redemption and --payoffs are not available, and a cost column or a limited one "
                "must be listed in --outcome, with a --history of its own."
            )
        if roles.dose and (self.on_redemption or self.payoffs is not None):
            raise InputError(
                "--on-redemption and --payoffs are for offers, not doses. Give a column of costs as --cost."
            )
        return replace(roles, outcomes=[*roles.outcomes, *extra])

    def per_dose(self, arms: Arms) -> Deal:
        """Where the arms are amounts, one cost is for each unit beyond the control's."""
        if self.cost is None or isinstance(self.cost, str | Mapping):
            return self
        unit = finite("--cost", self.cost)
        if unit > 0 and float(arms.control) > min(map(float, arms.treated)):
            raise InputError(
                "With --grid, --cost is for each unit beyond the control, so that must be the lowest amount."
            )
        return replace(self, cost={arm: unit * (float(arm) - float(arms.control)) for arm in arms.treated})

    def settled(self, study: Study, table: Table) -> tuple[Study, Stakes]:
        """The stakes, and the study with any outcome that they derive."""
        outcomes, column = study.roles.outcomes, None

        def place(name: str) -> int:
            return outcomes.index(find_column(name, outcomes, "outcome"))

        if isinstance(self.cost, str):
            if not (column := place(self.cost)):
                raise InputError(f"The cost {quoted(self.cost)} is the outcome. Give a column of what each row cost.")
            paid = table.numbers(outcomes[column])
            refuse_rows(paid < 0, outcomes[column], paid, "A cost is zero or more.")
        elif self.on_redemption:
            face, column = np.append(0, costs_by_arm(study.arms, self.cost)), len(outcomes)
            face[0] = face[1] * (self.prices and not isinstance(self.cost, Mapping))
            study = study.with_outcome("cost", lambda own: face[own.arm] * np.sign(np.abs(own.outcomes[:, 0])))
        if self.payoffs is not None:
            require_one_offer(study)
        stakes = replace(
            Stakes.of(study.arms, None if column or isinstance(self.cost, str) else self.cost, self.value),
            cost_outcome=column,
            redeemed=face[1:] if self.on_redemption else None,
            limits=tuple(Limit(outcomes[place(name)], place(name), 0.0) for name in self.limit or {}),
            payoffs=None if self.payoffs is None else Payoffs.of(self.payoffs),
        )
        stakes.require_value(study)
        return study, stakes.limited(study.arms, self.budget, self.cap, self.limit)
