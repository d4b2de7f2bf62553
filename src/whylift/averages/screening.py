"""Many behaviours against one outcome, ranked."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Unpack

import numpy as np
import polars as pl

from whylift.arrays import Floats
from whylift.averages.average import effect_on, naive_difference
from whylift.averages.estimands import POPULATIONS, Estimand, lacking_overlap, require_estimand, require_overlap
from whylift.data.identifiers import format_skipped_columns
from whylift.data.roles import MoreRoles, Names, Roles, name_list
from whylift.data.study import LEAST_ROWS, Study, build_study, open_table
from whylift.data.table import Data
from whylift.designs.choosing import require_features
from whylift.designs.observed import observed
from whylift.designs.overlap import Overlap, likely_cause
from whylift.designs.support import MOST_UNSUPPORTED
from whylift.errors import InputError, listed, quoted
from whylift.estimate import Estimate, rounded
from whylift.hashing import fixed_seed
from whylift.parallel import threads

_ENTANGLED = 0.1  # the correlation between two behaviours that the features leave


@dataclass(frozen=True, repr=False)
class Screen:
    effects: dict[str, Estimate]  # the largest first; the intervals hold together
    table: Any  # behaviour, effect, se, low, high, clear, naive, prevalence, population, note
    cautions: list[str]
    _table: pl.DataFrame

    def __repr__(self) -> str:
        lines = ["Behaviours by their effect, with intervals that hold for all together 95% of the time:"]
        for row in self._table.iter_rows(named=True):
            said = row["note"]
            if effect := self.effects.get(row["behaviour"]):
                said = f"{effect.in_short()} on {row['population']}; unadjusted {rounded(row['naive'], effect.se)}"
            lines.append(f"  {quoted(row['behaviour'])}: {said}")
        return "\n".join([*lines, *(f"\nNote: {caution}" for caution in self.cautions)])


def screen(
    data: Data,
    *,
    behaviours: Names,
    outcome: str,
    features: Names = None,
    in_order: bool = False,
    estimand: Estimand = "ate",
    dose: bool = False,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    **more: Unpack[MoreRoles],
) -> Screen:
    """The effect of each of several yes-or-no `behaviours` (with `dose`, amounts) on one outcome.

    With `in_order` they happen in the order listed, and each is adjusted for the earlier ones too. Where overlap
    fails for the `estimand`, a behaviour gets the effect on a population that the data supports, which is named.
    """
    require_estimand(estimand, dose)
    require_features(features, optional=False)
    if not (names := name_list(behaviours)) or more.get("propensity") is not None or more.get("strata"):
        raise InputError(
            "Give the behaviours' columns, and neither a propensity nor strata: each one's odds are fitted."
        )
    roles = Roles.of(names[0], outcome, more, features=features, dose=dose, behaviours=names).with_one_outcome()
    rows, effects, surprises, cautions = [], {}, {}, []
    with threads(n_jobs):
        table, roles = open_table(data, roles)
        for at, name in enumerate(roles.behaviours):
            own = replace(roles, treatment=name, features=[*roles.features, *roles.behaviours[: at * in_order]])
            uses = np.bincount(table.labels(name).codes + 1)[1:]
            if not dose and len(uses) <= 2 and np.count_nonzero(uses >= LEAST_ROWS) < 2:
                rows.append(
                    {
                        "behaviour": name,
                        "clear": False,
                        "note": f"fewer than {LEAST_ROWS} rows differ from the rest in it",
                    }
                )
                continue
            study = build_study(table, own)
            if len(study.arms.all) > 2:
                raise InputError(
                    f"{quoted(name)} holds {listed(study.arms.all)}. Make it yes or no, or give dose=True."
                )
            cautions += [f"For {quoted(name)}: {study.describe_left_out()}"] * bool(study.left_out)
            prevalence = np.average(study.arm if study.dose is None else study.dose, weights=study.sample.weight)
            row = {
                "behaviour": name,
                "naive": naive_difference(study, 0).value,
                "prevalence": prevalence,
                "clear": False,
            }
            try:
                effect, population, surprises[name] = _measure(study, estimand, fixed_seed(random_state))
            except InputError as error:
                rows.append(row | {"note": str(error)})
                continue
            effects[name] = effect = effect.among(len(roles.behaviours))
            rows.append(
                row
                | effect.to_dict()
                | {"effect": effect.value, "clear": effect.excludes_zero, "population": population}
            )
    cautions += [*_entangled(surprises), *format_skipped_columns(roles.skipped_features)]
    figures = dict.fromkeys(("effect", "se", "low", "high"), pl.Float64)
    rest = {
        "clear": pl.Boolean,
        "naive": pl.Float64,
        "prevalence": pl.Float64,
        "population": pl.String,
        "note": pl.String,
    }
    frame = pl.DataFrame(rows, {"behaviour": pl.String, **figures, **rest}).sort(
        "effect", descending=True, nulls_last=True
    )
    ranked = {name: effects[name] for name in frame["behaviour"] if name in effects}
    return Screen(ranked, table.like_source(frame), cautions, frame)


def _measure(study: Study, estimand: Estimand, seed: int) -> tuple[Estimate, str, Floats]:
    """The effect, whom it is for, and for each row of the table, the behaviour less what the features predict."""
    evidence, surprise = observed(study, seed), np.zeros(len(study.kept))
    if study.dose is None:
        require_overlap(overlap := Overlap.of(evidence), 0, "overlap", lambda: likely_cause(study, evidence))
        lacking = lacking_overlap(overlap, 0)
        choices: tuple[Estimand, ...] = (estimand, "att", "overlap")
        estimand = next(one for one in choices if lacking.get(one, 0) <= MOST_UNSUPPORTED)
    surprise[study.kept] = evidence.residuals(0)[0]
    return effect_on(evidence, 0, estimand), POPULATIONS[estimand], surprise


def _entangled(surprises: dict[str, Floats]) -> list[str]:
    pairs = [
        f"{quoted(first)} and {quoted(second)}"
        for (first, one), (second, other) in combinations(surprises.items(), 2)
        if abs(one @ other) > max(_ENTANGLED * np.sqrt((one @ one) * (other @ other)), 4 * np.linalg.norm(one * other))
    ]
    if not pairs:
        return []
    return [
        f"Beyond what the features explain, {'; '.join(pairs[:5])} go together, so one may be credited with "
        "the other's effect. List the behaviours in the order in which they happen, and give in_order=True."
    ]
