"""Difference in differences for averages, on a table with a row for each unit and period."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from whylift import __version__
from whylift.arrays import Floats
from whylift.averages.cohorts import estimate_by_cohort
from whylift.averages.synthetic import synthetic
from whylift.averages.timeline import Pretrend, Timeline
from whylift.data.files import PathLike
from whylift.data.identifiers import format_skipped_columns
from whylift.data.panel import Panel, read_panel
from whylift.data.roles import BlankOutcome, Names, Roles
from whylift.data.study import open_table
from whylift.data.table import Data, source_paths
from whylift.errors import InputError, listed, quoted, require_one_of
from whylift.estimate import Estimate
from whylift.hashing import fixed_seed
from whylift.parallel import threads
from whylift.report.page import render_report
from whylift.storage.results import save_result

Method = Literal["auto", "cohorts", "synthetic"]
Comparison = Literal["auto", "never", "not-yet"]
_FEW_TREATED = 5  # up to this many, their own spread says too little about the error


@dataclass(frozen=True, repr=False)
class Did:
    effect: Estimate  # on the treated, over all their treated periods
    event_study: Any  # a table: period since the start (0 is the first treated), effect, se, low, high, units
    pretrend: Pretrend
    summary: dict[str, Any]
    _sources: list[Path]

    def save(self, folder: PathLike) -> Path:
        """Write report.html, event_study.csv and summary.json, replacing only an earlier result."""
        tables = {"event_study.csv": pl.DataFrame(self.summary["event_study"])}
        return save_result(folder, self._sources, self.summary, render_report(self.summary, "did.html"), tables)

    def __repr__(self) -> str:
        lines = (self.summary["statement"], f"Method: {self.summary['method']}.", str(self.pretrend))
        return "\n".join([*lines, *(f"Note: {note}" for note in self.summary["cautions"])])


def did(
    data: Data,
    *,
    unit: str,
    time: str,
    treatment: str,
    outcome: str,
    features: Names = None,
    control: object = None,
    method: Method = "auto",
    comparison: Comparison = "auto",
    cluster: str | None = None,
    weight: str | None = None,
    ignore: Names = None,
    categorical: Names = None,
    blank_outcome: BlankOutcome = None,
    random_state: int | None = 0,
) -> Did:
    """Estimate the average effect on the treated by difference in differences.

    Parameters
    ----------
    data : table or path
        A row for each unit and period, in any order.
    unit, time : str
        The columns that identify the unit and the period.
    treatment : str
        The column that is 1 in the periods in which a unit is treated.
    outcome : str
        The outcome column.
    features : str or list of str, optional
        Columns or patterns given which trends are parallel. Each unit's earliest value before treatment is used.
    control : object, optional
        The treatment's label for untreated, if it cannot be inferred.
    method : {"auto", "cohorts", "synthetic"}
        "cohorts" compares each starting cohort with untreated units, period by period (Callaway and Sant'Anna 2021).
        "synthetic" reweights the controls to run parallel (Arkhangelsky et al. 2021); "auto" picks it for up to five
        treated units.
    comparison : {"auto", "never", "not-yet"}
        The controls: units never treated, or units not yet treated, which "auto" picks when the former are few.
    cluster, weight : str, optional
        Columns of each unit's cluster and weight, read from its earliest value. Errors are clustered by unit at least.
    ignore : str or list of str, optional
        Columns that a pattern in `features` must not include.
    categorical : str or list of str, optional
        Features whose numbers are labels.
    blank_outcome : {"zero", "missing"}, optional
        What a blank outcome or an absent row means. Required where either may be a zero.
    random_state : int, optional
        The seed of the cross-fitting folds and of the placebos.

    Returns
    -------
    Did
        The effect, the event study and the pre-trend test.
    """
    require_one_of("--method", method, get_args(Method))
    require_one_of("--comparison", comparison, get_args(Comparison))
    roles = Roles.of(
        treatment,
        outcome,
        unit=unit,
        time=time,
        features=features,
        control=control,
        cluster=cluster,
        weight=weight,
        ignore=ignore,
        categorical=categorical,
        blank_outcome=blank_outcome,
    ).with_one_outcome()
    if roles.ignore and not roles.features:
        raise InputError(f"--ignore removes {listed(roles.ignore)} from --features, which is empty. Leave it out.")
    with threads(None):
        table, roles = open_table(data, roles)
        panel = read_panel(table, roles)
        if len(panel.arms.treated) > 1:
            raise InputError(
                f"{quoted(roles.treatment)} has several treated arms: {listed(panel.arms.treated)}. "
                "Keep one, or use analyze."
            )
        values = panel.read_outcome(roles.outcomes[0])
        gaps = int(np.isnan(values[~panel.always]).sum())
        values[(np.arange(panel.period_count) >= panel.stop[:, None]) | panel.always[:, None]] = np.nan
        timeline = _estimate(panel, roles, values, method, comparison, fixed_seed(random_state))
    summary = _summarise(timeline, panel, roles, table.rows, gaps)
    return Did(timeline.effect, table.like_source(timeline.table()), timeline.pretrend, summary, source_paths(data))


def _summarise(timeline: Timeline, panel: Panel, roles: Roles, rows: int, gaps: int) -> dict[str, Any]:
    cautions = [*panel.notes(), *timeline.notes, *format_skipped_columns(roles.skipped_features)]
    if gaps:
        cautions.append(
            f"{gaps:,} outcomes are blank or absent. Each comparison uses the units seen in both its periods."
        )
    effect, name = timeline.effect, quoted(roles.outcomes[0])
    statement = f"The effect of {quoted(roles.treatment)} on {name}, for the treated, is {effect}."
    return {
        "whylift": __version__,
        "design": "difference in differences",
        "method": timeline.method,
        "treatment": roles.treatment,
        "outcome": roles.outcomes[0],
        "features": roles.features,
        "skipped_columns": roles.skipped_features,
        "rows": rows,
        "units": int(np.count_nonzero(~panel.always)),
        "treated_units": timeline.treated,
        "statement": f"The effect cannot be trusted. {statement.replace(', is ', ', comes out as ')}"
        if timeline.pretrend.passed is False
        else statement,
        "effect": effect.to_dict(),
        "pretrend": {
            "p_value": timeline.pretrend.p_value,
            "passed": timeline.pretrend.passed,
            "statement": str(timeline.pretrend),
        },
        "event_study": timeline.table().to_dicts(),
        "paths": timeline.paths,
        "cautions": cautions,
    }


def _estimate(panel: Panel, roles: Roles, values: Floats, method: str, comparison: str, seed: int) -> Timeline:
    treated, never = int((~panel.always & (panel.arm > 0)).sum()), int((panel.arm == 0).sum())
    plain = not (roles.features or roles.weight or roles.cluster) and comparison != "not-yet"
    if method == "synthetic" and not plain:
        raise InputError(
            "--method synthetic takes no features, weights or clusters, "
            "and compares with units never treated. Leave those out."
        )
    if method == "synthetic" or (method == "auto" and plain and treated <= _FEW_TREATED):
        try:
            return synthetic(panel, values, seed)
        except InputError:
            if method == "synthetic":
                raise
    if comparison == "never" and not never:
        raise InputError("Every unit is treated sooner or later. Give --comparison not-yet.")
    not_yet = comparison == "not-yet" or (comparison == "auto" and never < max(5, treated // 100))
    return estimate_by_cohort(panel, values, not_yet, seed)
