"""`benefit_bounds` and `select`: is an offer worth making to a group, given what each type of person pays?"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from whylift.analysis.select_summary import summarise
from whylift.arrays import Integers
from whylift.data.files import PathLike
from whylift.data.identifiers import format_skipped_columns
from whylift.data.pairing import build_either
from whylift.data.pooling import pool_rare_groups
from whylift.data.roles import MoreRoles, Names, Roles, validate_keywords
from whylift.data.stacking import open_tables, within
from whylift.data.study import LEAST_ROWS, Study, read_units, refuse_rows
from whylift.data.table import Data, source_paths
from whylift.decisions.bounds import BenefitBounds
from whylift.decisions.checks import require_one_offer
from whylift.decisions.payoffs import TYPES, Payoffs, chosen_rates
from whylift.decisions.rates import Rates
from whylift.designs.choosing import gather_evidence
from whylift.designs.overlap import rows_to_judge
from whylift.errors import InputError, listed, quoted, require_one_of
from whylift.parallel import threads
from whylift.report.page import render_report
from whylift.storage.results import save_result

EVERYONE, MOST_GROUPS = "everyone", 200


@dataclass(frozen=True, repr=False)
class Selection:
    groups: dict[str, BenefitBounds]  # the highest midpoint first
    summary: dict[str, Any]
    _sources: list[Path]

    @property
    def best(self) -> str:
        """By the midpoint of its bounds."""
        return next(iter(self.groups))

    def save(self, folder: PathLike) -> Path:
        """Write report.html and summary.json, replacing only an earlier result."""
        return save_result(folder, self._sources, self.summary, render_report(self.summary, "select.html"), {})

    def __repr__(self) -> str:
        parts = [
            " ".join(self.summary["statements"]),
            *(f"{quoted(name)}\n{one!r}" for name, one in self.groups.items()),
        ]
        return "\n\n".join([*parts, *(f"Note: {note}" for note in self.summary["cautions"])])


def benefit_bounds(
    data: Data = None,
    *,
    payoffs: Any,
    treated: Any = None,
    control: Any = None,
    observed: Any = None,
    no_defiers: bool = False,
    level: float = 0.95,
    **roles: Any,
) -> BenefitBounds:
    """Bound the mean benefit of an offer for one group.

    Parameters
    ----------
    data, payoffs, treated, control, observed, no_defiers, level, **roles
        As for `select`, with counts for a single group. `vary` is not accepted, as there is no report.

    Returns
    -------
    BenefitBounds
    """
    if "vary" in roles:
        raise InputError("vary sets the chart of select's report, and benefit_bounds has none. Use select.")
    groups, _ = _compute_bounds(data, payoffs, treated, control, observed, no_defiers, level, **roles)
    if len(groups) > 1:
        raise InputError(f"There are {len(groups)} groups: {listed(groups)}. To compare them, use select.")
    return next(iter(groups.values()))


def select(
    data: Data = None,
    *,
    payoffs: Any,
    treated: Any = None,
    control: Any = None,
    observed: Any = None,
    treatment: str | None = None,
    outcome: str | None = None,
    by: str | None = None,
    features: Names = None,
    randomized: bool = False,
    no_defiers: bool = False,
    vary: str = "defier",
    level: float = 0.95,
    **more: Unpack[MoreRoles],
) -> Selection:
    """Compare groups by the bounds on an offer's benefit, from counts or from rows.

    Parameters
    ----------
    data : table or path, optional
        A `randomized` experiment, or rows whose `features` hold every confounder. Omit it to give counts.
    payoffs : sequence or dict of four numbers
        The offer's gain from a complier, an always-taker, a never-taker and a defier.
    treated, control : (responders, total), or a dict of those by group
        An experiment's counts. With `data`, `control` is the control arm.
    observed : table, or two (responders, total) pairs, or a dict of those by group
        People who chose for themselves, those who took the offer first. They tighten the bounds.
    treatment, outcome, features, randomized, **more
        As in `analyze`. They need `data`.
    by : str, optional
        The column of groups in `data`.
    no_defiers : bool
        Assume that the offer deters nobody, which identifies the benefit.
    vary : str
        The type whose payoff the report's chart varies.
    level : float
        The confidence level of each group's interval, and of all groups' verdicts together.

    Returns
    -------
    Selection
    """
    require_one_of("--vary", vary := vary.replace("-", "_"), TYPES)
    columns = {"treatment": treatment, "outcome": outcome, "by": by}
    groups, cautions = _compute_bounds(
        data, payoffs, treated, control, observed, no_defiers, level, features, randomized, **columns, **more
    )
    summary = summarise(groups, vary) | {"cautions": cautions, "randomized": randomized or data is None}
    return Selection(groups, summary, source_paths(data, observed) if data is not None else [])


def _compute_bounds(
    data: Data,
    payoffs: Any,
    treated: Any,
    control: Any,
    observed: Any,
    no_defiers: bool,
    level: float,
    features: Names = None,
    randomized: bool = False,
    treatment: str | None = None,
    outcome: str | None = None,
    by: str | None = None,
    **more: Any,
) -> tuple[dict[str, BenefitBounds], list[str]]:
    """Each group's bounds, the highest midpoint first, and warnings."""
    validate_keywords(more)
    payoffs, cautions = Payoffs.of(payoffs), list[str]()
    if data is None:
        if treated is None or control is None or treatment or outcome:
            raise InputError("Give a table with --treatment and --outcome, or counts as --treated and --control.")
        for keyword, argument in {"by": by, "features": features, **more}.items():
            if argument is not None and np.size(argument):
                option = keyword.replace("_", "-")
                raise InputError(
                    f"--{option} is {quoted(argument)}, but it needs a table, and counts were given. Leave it out."
                )
        rates = _counted(treated, control, observed)
    else:
        if treated is not None or treatment is None or outcome is None:
            raise InputError("With a table, give --treatment and --outcome, and no counts.")
        if not randomized and (features is None or observed is not None):
            raise InputError(
                "The bounds rest on a trial. If the offer was assigned at random, give --randomized. Otherwise name "
                "--features that hold every confounder, and leave out --observed."
            )
        roles = Roles.of(treatment, outcome, features=features, control=control, carried=by, **more).with_one_outcome()
        with threads(None):
            rates, cautions = _measured(data, observed, roles, randomized)
    groups = {}
    for name, own in rates.items():
        with _about(name):
            groups[name] = replace(BenefitBounds.given(payoffs, own, no_defiers, level), group_count=len(rates))
    return dict(sorted(groups.items(), key=lambda pair: -pair[1].midpoint)), cautions


def _about(group: str) -> Any:
    return nullcontext() if group == EVERYONE else within(f"group {quoted(group)}")


def _counted(treated: Any, control: Any, observed: Any) -> dict[str, Rates]:
    if not isinstance(treated, Mapping):
        treated, control, observed = {EVERYONE: treated}, {EVERYONE: control}, {EVERYONE: observed}
    observed = {} if observed is None else observed
    same = (
        isinstance(control, Mapping) and isinstance(observed, Mapping) and set(observed) <= set(treated) == set(control)
    )
    if not same or not treated:
        raise InputError(f"--treated has the groups {listed(treated)}. Give the other counts for the same ones.")
    rates = {}
    for name in treated:
        with _about(str(name)):
            trial = Rates.counted(treated[name], control[name])
            rates[str(name)] = trial if observed.get(name) is None else trial.beside(Rates.observed(observed[name]))
    return rates


def _measured(data: Data, observed: Data, roles: Roles, randomized: bool) -> tuple[dict[str, Rates], list[str]]:
    table, roles = open_tables(data, None, roles) if observed is None else open_tables(observed, data, roles)
    study = build_either(table, roles)
    require_one_offer(study)
    group, names = np.zeros(table.rows, np.int64), [EVERYONE]
    for column in roles.carried:
        labels = table.labels(column)
        refuse_rows(labels.codes < 0, column, None, "As --by it needs a group in every row.")
        if len(labels.names) > MOST_GROUPS:
            raise InputError(
                f"--by has {len(labels.names):,} groups, and the limit is {MOST_GROUPS}. "
                "For single users, use UnitSelector."
            )
        labels = pool_rare_groups(labels, read_units(table, [study, *filter(None, [study.log])]))
        group, names = labels.codes, labels.names
    rates, cautions = {}, [study.describe_left_out()] * bool(study.all_left_out)
    cautions += format_skipped_columns(roles.skipped_features)
    for at, name in enumerate(names):
        with _about(name):
            rows = np.flatnonzero(group[study.kept] == at)
            rates[name], row_count = _of_trial(replace(study, log=None), rows, randomized)
            if row_count < len(rows):
                cautions.append(
                    f"The bounds for {quoted(name)} hold only for the {row_count:,} of {len(rows):,} rows with overlap."
                )
            if (log := study.log) and len(
                rows := np.flatnonzero((group[log.kept] == at) & ~np.isnan(log.outcomes[:, 0]))
            ):
                cells = chosen_rates(log.arm[rows], log.outcomes[rows, 0], log.outcomes[rows, 0])
                plain = not roles.weight and log.sample.cluster is None
                chosen = Rates.of_cells(cells.sum(axis=0)) if plain else Rates.averaged(cells, log.sample.take(rows))
                rates[name] = rates[name].beside(chosen)
    return rates, cautions


def _of_trial(study: Study, rows: Integers, randomized: bool) -> tuple[Rates, int]:
    """The rates of these rows, and how many of them have overlap."""
    own, roles = study.take(rows), study.roles
    known = ~np.isnan(own.outcomes[:, 0])
    sizes, responders = (np.bincount(own.arm[known], weights, 2) for weights in (None, own.outcomes[known, 0]))
    if sizes.min() < LEAST_ROWS:
        raise InputError(
            f"The arm {quoted(own.arms.all[sizes.argmin()])} has {sizes.min()} rows, and needs {LEAST_ROWS}. Merge or "
            "remove the group."
        )
    is_adjusted = roles.features or roles.weight or roles.strata or roles.propensity is not None
    if not is_adjusted and own.sample.cluster is None:
        return Rates.counted((responders[1], sizes[1]), (responders[0], sizes[0])), len(rows)
    evidence = gather_evidence(own, randomized, 0)
    comparable = evidence.take(rows_to_judge(own, evidence))
    return Rates.measured(comparable), len(comparable)
