"""Long input: a row for each unit and period."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl

from whylift.arrays import Array, Floats, Integers, Mask
from whylift.data.absent_rows import infer_treatment_windows, validate_missing_outcomes
from whylift.data.arms import Arms, read_arms
from whylift.data.donors import MIN_MATCHED_DONORS, draw_donors, match_donors
from whylift.data.encoding import fit_encoder
from whylift.data.labels import BLANK_WORDS
from whylift.data.outcomes import finite_numbers
from whylift.data.periods import Periods, read_periods
from whylift.data.roles import Roles
from whylift.data.spellings import places_in
from whylift.data.table import Labels, Table, table_of
from whylift.data.tracks import Track
from whylift.errors import InputError, quoted

MOST_CELLS, MOST_PERIODS = 200_000_000, 5000
_MIN_EXACT_START_SHARE = 0.25


@dataclass(frozen=True)
class Panel:
    """Units are numbered in the order of their ids, so nothing depends on the order of the rows."""

    table: Table
    roles: Roles
    periods: Periods
    cell_row: Integers  # (units, periods); -1 for an absent row
    cell_arm: Integers  # (units, periods); -1 where no treatment is recorded
    arms: Arms
    arm: Integers  # of each unit, at its first treatment; 0 if it never had one
    start: Integers  # its first treated period, or the number of periods
    stop: Integers  # the first period after that in which its treatment was off or another
    first_period: Integers  # its first period in the panel

    @property
    def period_count(self) -> int:
        return len(self.periods.times)

    @property
    def always(self) -> Mask:
        """Units that were treated when first seen, and so have no period to compare with."""
        return self.start <= self.first_period

    def read_outcome(self, column: str) -> Floats:
        """(units, periods), with NaN for a missing outcome. `blank_outcome` governs absent rows and blanks alike."""
        values = np.append(finite_numbers(self.table, column, "outcome"), np.nan)[self.cell_row]
        if self.roles.blank_outcome == "zero":
            return np.nan_to_num(values, copy=False)
        if self.roles.blank_outcome is None:
            validate_missing_outcomes(values, self.cell_arm, column)
        values[self.cell_arm < 0] = np.nan
        return values

    def build_unit_table(self, **replacements: Array | pl.Series) -> Table:
        """A row for each unit, with the earliest recorded value of each column."""
        is_present = self.cell_row >= 0
        first_rows = self._select_first_rows(is_present)

        @cache
        def fetch(name: str) -> pl.Series | Array:
            if name in replacements:
                return replacements[name]
            column = self.table.fetch(name)
            is_feature = name in self.roles.features
            if not (is_feature or name in (self.roles.weight, self.roles.cluster)):
                return column[first_rows]
            first_values = replace(table_of({name: column[first_rows]}), spelling=self.table.spelling)
            is_complete = not np.isnan(_read_comparable_values(first_values, name)).any()
            if is_complete and not (is_feature and self.roles.blank_outcome == "zero"):
                return column[first_rows]
            values = np.append(_read_comparable_values(self.table, name), np.nan)[self.cell_row]
            rows = self._select_first_rows(self._mask_pre_treatment(values) if is_feature else ~np.isnan(values))
            return self.table.series(name).gather(pl.Series(rows).replace(-1, None))

        return replace(self.table, rows=len(self.arm), fetch=fetch, same_rows=False)

    def _select_first_rows(self, is_eligible: Mask) -> Integers:
        """Each unit's row in its first eligible period, or -1."""
        rows = self.cell_row[np.arange(len(self.arm)), is_eligible.argmax(axis=1)]
        return np.where(is_eligible.any(axis=1), rows, -1)

    def _mask_pre_treatment(self, values: Floats) -> Mask:
        """The recorded cells of a feature that treatment cannot have changed."""
        is_recorded = ~np.isnan(values)
        # Controls get a cutoff too: otherwise only treated units would lack the feature.
        last_start = self.start[self.arm > 0].max()
        cutoff = np.maximum(np.minimum(self.start, last_start), self.first_period + 1)
        is_earlier = is_recorded & (np.arange(self.period_count) < cutoff[:, None])
        spans_start = (self.arm > 0) & is_earlier.any(axis=1) & (is_recorded & ~is_earlier).any(axis=1)
        varies = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        return is_recorded if spans_start.any() and not varies.any() else is_earlier

    def notes(self) -> list[str]:
        ended = ~self.always & (self.stop < self.period_count)
        counts = {
            "were treated from their first period, and are left out": np.count_nonzero(self.always),
            "had their treatment end or change, and count only until then": np.count_nonzero(ended),
        }
        notes = [f"{count:,} of the units {what}." for what, count in counts.items() if count]
        if self.roles.blank_outcome == "zero" and (absent_count := np.count_nonzero(self.cell_row < 0)):
            notes.append(f"{absent_count:,} absent rows count as zeros.")
        return notes


def _read_comparable_values(table: Table, name: str) -> Floats:
    """A column's numbers, or the codes of its labels, with NaN where it is missing."""
    numbers = table.infer(name)[1]
    if numbers is not None:
        return numbers
    labels = table.labels(name, exact=True)
    codes = [np.nan if key.casefold() in BLANK_WORDS else code for code, key in enumerate(labels.keys)]
    return np.array([*codes, np.nan])[labels.codes]


def read_panel(table: Table, roles: Roles) -> Panel:
    if roles.unit is None or roles.time is None:
        raise InputError("A table with a row for each unit and period needs both --unit and --time.")
    periods = read_periods(table, roles.time)
    period = periods.row_period
    units = _sort_labels(_across_letter_case(table.labels(roles.unit, exact=True), period))
    unit, unit_count, period_count = units.codes, len(units.names), len(periods.times)
    if (unit < 0).any():
        raise InputError(f"The unit {quoted(roles.unit)} is blank in row {unit.argmin() + 1}. Fill it in.")
    if unit_count * period_count > MOST_CELLS or period_count > MOST_PERIODS:
        raise InputError(
            f"There are {unit_count:,} units and {period_count:,} periods, and the limits are {MOST_PERIODS:,} periods "
            f"and {MOST_CELLS:,} pairs. Sum {quoted(roles.time)} into weeks or months."
        )
    cell_row = np.full((unit_count, period_count), -1, np.int32)
    cell_row[unit, period] = np.arange(table.rows)
    if (repeated := cell_row[unit, period] != np.arange(table.rows)).any():
        row = int(repeated.argmax())
        raise InputError(
            f"{quoted(roles.unit)} {quoted(units.names[unit[row]])} has {quoted(roles.time)} "
            f"{periods.labels[period[row]]} twice, in rows {row + 1} and {cell_row[unit[row], period[row]] + 1}. "
            "Keep one, or sum them."
        )
    arms, row_arm = read_arms(table, roles.treatment, roles.control)
    cell_arm = np.append(row_arm, np.int8(-1))[cell_row]
    start = _first(cell_arm > 0)
    arm = cell_arm.max(axis=1, where=np.arange(period_count) == start[:, None], initial=0)
    stop = _first((np.arange(period_count) > start[:, None]) & (cell_arm >= 0) & (cell_arm != arm[:, None]))
    first_period = (cell_arm >= 0).argmax(axis=1)
    if roles.blank_outcome == "zero" and (cell_arm < 0).any():
        start, stop = infer_treatment_windows(cell_arm, start, stop, units.names, roles.treatment)
        first_period = np.zeros_like(first_period)
    panel = Panel(table, roles, periods, cell_row, cell_arm, arms, arm, start, stop, first_period)
    _require_a_comparison(panel, roles, units.names)
    return panel


def _sort_labels(labels: Labels) -> Labels:
    """Renumber in the order of the keys: by value if they are numbers, otherwise as text."""
    keys = pl.DataFrame({"key": labels.keys}, {"key": pl.String})
    order = keys.select(pl.arg_sort_by(pl.col("key").cast(pl.Float64, strict=False), "key")).to_series().to_list()
    rank = np.append(np.argsort(order), -1)
    return Labels(rank[labels.codes], [labels.names[i] for i in order], [labels.keys[i] for i in order])


def _across_letter_case(units: Labels, period: Integers) -> Labels:
    """Ids that differ only in case, width or spaces are one unit, unless any two such share a period."""
    lower = pl.Series(units.names, dtype=pl.String).str.normalize("NFKC").str.to_lowercase()
    if len(firsts := lower.arg_unique().sort()) == len(lower):
        return units
    merged = np.append(places_in(keys := lower.gather(firsts), lower), -1)[units.codes]
    cells = pl.DataFrame({"period": period, "merged": merged, "unit": units.codes}).unique()
    if cells.select("period", "merged").is_duplicated().any():
        return units
    return Labels(merged, [units.names[at] for at in firsts], keys.to_list())


def _first(cells: Mask) -> Integers:
    return np.where(cells.any(axis=1), cells.argmax(axis=1), cells.shape[1])


def _require_a_comparison(panel: Panel, roles: Roles, names: list[str]) -> None:
    starters, treatment = ~panel.always & (panel.arm > 0), quoted(roles.treatment)
    if not starters.any():
        raise InputError(
            f"No unit goes from untreated to treated: {quoted(names[panel.always.argmax()])}, for one, is treated "
            f"from its first period. {treatment} must mark the periods in which a unit is treated, not its group."
        )
    if np.ptp(panel.start[~panel.always]) == 0:
        example = int(starters.argmax())
        raise InputError(
            f"No comparison is left: like {quoted(names[example])}, every unit starts {treatment} in "
            f"{panel.periods.labels[panel.start[example]]}. Add units that start later or never."
        )


def as_units(panel: Panel, roles: Roles, seed: int) -> tuple[Table, tuple[Track, ...], list[str]]:
    """A table with a row for each unit, each outcome's track, and what the user should know of them.

    Each control is given the window of a treated unit drawn at random, so both arms span the same periods.
    """
    panel.periods.validate_spacing(str(roles.time))
    periods, notes = panel.period_count, panel.notes()
    starts = np.sort(panel.start[~panel.always])
    end = periods
    if np.count_nonzero(starts == periods) < max(5, len(starts) // 100):
        end = max(int(starts[-min(len(starts), max(5, len(starts) // 10))]), int(starts[starts > starts[0]][0]))
    if end < periods:
        notes.append(
            f"Few units were never treated, "
            f"so those that start from {panel.periods.labels[end]} on are the controls until then."
        )
    treated = panel.start < end
    start, stop = _assign_windows(panel, treated, seed)
    stop = np.minimum(stop, end)
    tracks = tuple(
        Track(panel.read_outcome(name)[:, :end], panel.periods.times[:end], start, stop) for name in roles.outcomes
    )
    arm = pl.Series(panel.arms.all, strict=False).gather(panel.arm * treated)
    outcomes = {name: track.mean(track.after) for name, track in zip(roles.outcomes, tracks, strict=True)}
    return panel.build_unit_table(**{roles.treatment: arm}, **outcomes), tracks, notes


def _assign_windows(panel: Panel, is_treated: Mask, seed: int) -> tuple[Integers, Integers]:
    """Each unit's start and stop: its own if it is treated, and otherwise those of a treated unit drawn at random.

    Absent rows delay a treated unit's recorded start. So controls draw from the starts that are known exactly, and are
    delayed by their own absent rows, which gives both arms the same patterns of gaps around the start.
    """
    units = np.arange(len(is_treated))
    is_recorded = (panel.cell_arm >= 0) | (panel.roles.blank_outcome == "zero")
    is_donor = is_treated & ~panel.always
    has_exact_start = is_donor & is_recorded[units, panel.start - 1]
    # With few exact starts, as when a period before a cohort's start was not recorded, they are not representative.
    is_representative = has_exact_start.sum() >= _MIN_EXACT_START_SHARE * is_donor.sum()
    donors = np.flatnonzero(has_exact_start if is_representative else is_donor)
    # With several arms, the design reweights controls to each arm's windows, which needs an unconditional draw.
    if len(donors) >= MIN_MATCHED_DONORS and np.ptp(panel.start[donors]) and len(panel.arms.treated) == 1:
        features = fit_encoder(panel.build_unit_table(), panel.roles.features, panel.roles.categorical)[1]
        drawn = match_donors(features, panel.start, donors, seed)
    else:
        drawn = draw_donors(len(units), donors, seed)
    window = np.where(is_treated, units, drawn)
    start = _first(is_recorded & (np.arange(panel.period_count) >= panel.start[window, None]))
    return np.where(panel.always, 0, start), panel.stop[window]
