"""The average effect in each of the segments that a user names."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from whylift.arrays import Integers, Mask
from whylift.averages.average import effect_on
from whylift.averages.estimands import Estimand, lacking_overlap, require_estimand, require_overlap_in
from whylift.data.pairing import build_either
from whylift.data.pooling import pool_rare_groups
from whylift.data.roles import MoreRoles, Names, Roles, name_list
from whylift.data.stacking import open_tables
from whylift.data.study import LEAST_ROWS, read_units
from whylift.data.table import Data, Table
from whylift.data.units import Units
from whylift.designs.choosing import gather_evidence, require_features, validate_trial_options
from whylift.designs.evidence import Evidence
from whylift.designs.overlap import Overlap
from whylift.designs.support import MOST_UNSUPPORTED
from whylift.errors import InputError, quoted, whole_number
from whylift.estimate import Estimate
from whylift.hashing import fixed_seed
from whylift.parallel import threads

MOST_SEGMENTS = 500
_FEW_VALUES = 10


@dataclass(frozen=True, repr=False)
class SegmentEffects:
    effects: dict[tuple[str, str], Estimate]  # by column and segment; the intervals hold together
    table: Any  # by, segment, rows, share, effect, se, low, high, differs, note
    _table: pl.DataFrame

    def __repr__(self) -> str:
        lines = [f"Effects in {len(self.effects)} segments, with intervals that hold for all together 95% of the time:"]
        for row in self._table.iter_rows(named=True):
            effect = self.effects.get((row["by"], row["segment"]))
            said = effect.in_short() + ", unlike the rest" * row["differs"] if effect else row["note"]
            lines.append(f"  {quoted(row['by'])} {quoted(row['segment'])} ({row['share']:.0%} of rows): {said}")
        return "\n".join(lines)


def segment_effects(
    data: Data,
    *,
    treatment: str,
    outcome: str,
    by: Names,
    features: Names = None,
    bands: int = 4,
    control: object = None,
    arm: object = None,
    estimand: Estimand = "ate",
    dose: bool = False,
    randomized: bool = False,
    trial: Data = None,
    trial_column: str | None = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    **more: Unpack[MoreRoles],
) -> SegmentEffects:
    """The effect within each level of each column in `by`, which must be measured before treatment.

    A number with many values is cut into `bands` of equal size. Labels that fewer than 10 units hold are pooled
    into one segment. The rest is as in `average_effect`.
    """
    require_estimand(estimand, dose)
    require_features(features, randomized or more.get("propensity") is not None)
    validate_trial_options(trial is not None or trial_column is not None, randomized)
    if not name_list(by):
        raise InputError("No segments were named. Give by=, such as a region column.")
    given = {"features": [*name_list(features), *name_list(by)], "control": control, "trial_column": trial_column}
    roles = Roles.of(treatment, outcome, more, dose=dose, **given).with_one_outcome()
    with threads(n_jobs):
        table, roles = open_tables(data, trial, roles)
        names = list(dict.fromkeys(table.find(name, "segment") for name in name_list(by)))
        study = build_either(table, roles)
        units = read_units(table, [study])
        cuts = {
            name: _cut(table, name, study.kept, units, name in roles.categorical, whole_number("bands", bands, 2))
            for name in names
        }
        if (count := sum(len(labels) for labels, _ in cuts.values())) > MOST_SEGMENTS:
            raise InputError(f"by makes {count:,} segments, and the limit is {MOST_SEGMENTS}. Group its levels.")
        contrast, evidence = study.arms.contrast(arm), gather_evidence(study, randomized, fixed_seed(random_state))
        require_overlap_in(study, evidence, contrast, "overlap")
        study.warn_of_left_out()
        evidence, weight = replace(evidence, log=None), evidence.sample_for().weight
        rows, effects = [], {}
        for name, (labels, codes) in cuts.items():
            for code, label in enumerate(labels):
                inside = codes == code
                own, rest = (_effect_in(evidence, side, contrast, estimand) for side in (inside, ~inside))
                row = {"by": name, "segment": label, "rows": int(inside.sum()), "share": weight @ inside / weight.sum()}
                if isinstance(own, str):
                    rows.append(row | {"differs": False, "note": own})
                    continue
                effects[name, label] = effect = own.among(count)
                gap = effect if isinstance(rest, str) else own.less(rest).among(count)
                differs = not isinstance(rest, str) and gap.excludes_zero
                rows.append(row | effect.to_dict() | {"effect": effect.value, "differs": differs})
    figures = dict.fromkeys(("share", "effect", "se", "low", "high"), pl.Float64)
    schema = {
        "by": pl.String,
        "segment": pl.String,
        "rows": pl.Int64,
        **figures,
        "differs": pl.Boolean,
        "note": pl.String,
    }
    frame = pl.DataFrame(rows, schema)
    return SegmentEffects(effects, table.like_source(frame), frame)


def _effect_in(evidence: Evidence, inside: Mask, contrast: int, estimand: Estimand) -> Estimate | str:
    """Or why there is none."""
    if evidence.rows_in(inside, contrast) < LEAST_ROWS:
        return f"an arm has fewer than {LEAST_ROWS} rows"
    part = evidence.take(np.flatnonzero(inside))
    if not part.supported.all() and lacking_overlap(Overlap.of(part), contrast).get(estimand, 0) > MOST_UNSUPPORTED:
        return "too little overlap"
    return effect_on(part, contrast, estimand)


def _cut(
    table: Table, name: str, kept: Mask, units: Units, categorical: bool, bands: int
) -> tuple[list[str], Integers]:
    """The segments' names, and each kept row's place among them."""
    kind, numbers = ("category", None) if categorical else table.infer(name)
    if numbers is None or len(np.unique(numbers[kept])) <= _FEW_VALUES:
        labels = table.labels(name) if numbers is not None else pool_rare_groups(table.labels(name), units)
        codes, spelled = labels.codes[kept], [*labels.names, "blank"]
        present, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        names = [spelled[code] for code in present]
        order = np.argsort(names if numbers is None else numbers[kept][first])
        return [names[at] for at in order], np.argsort(order)[codes]
    numbers = numbers[kept]
    edges = np.unique(np.nanquantile(numbers, np.arange(1, bands) / bands, method="lower"))
    codes = np.unique(np.where(np.isnan(numbers), bands, np.searchsorted(edges, numbers)), return_inverse=True)[1]

    def in_words(values: Any) -> str:
        if np.isnan(values[0]):
            return "blank"
        ends = (
            np.datetime64(int(end), "D") if kind == "date" else f"{end:.6g}" for end in (values.min(), values.max())
        )
        return " to ".join(dict.fromkeys(map(str, ends)))

    return [in_words(numbers[codes == code]) for code in range(codes.max() + 1)], codes
