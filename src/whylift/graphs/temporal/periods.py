"""The `time` and `unit` columns as a regular grid of periods."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.data.periods import read_periods
from whylift.data.table import Table
from whylift.errors import InputError, quoted

_STEP_TOLERANCE = 0.25
_MIN_REGULAR_SHARE = 0.9
_MIN_CYCLE_COUNT = 4


@dataclass(frozen=True)
class Periods:
    """Rows sorted by unit, then by period."""

    order: Integers  # the table's index of each row
    units: Integers
    indices: Integers  # of the periods, from 0
    calendar: dict[str, Integers] = field(default_factory=dict)  # each row's phase in each cycle of the dates

    @classmethod
    def from_row_order(cls, units: Integers) -> Periods:
        """Treat each unit's rows as consecutive periods."""
        order = np.argsort(units, kind="stable")
        units = units[order]
        return cls(order, units, np.arange(len(units)) - np.searchsorted(units, units))

    @classmethod
    def read(cls, table: Table, time: str, unit: str | None) -> Periods:
        if len(table.labels(time).names) < 2:
            raise InputError(f"The time column {quoted(time)} has fewer than 2 periods. Add periods, or omit --time.")
        column = read_periods(table, time)
        if column.ambiguity:
            column.validate_spacing(time)
        codes, labels = column.row_period, column.labels
        indices, calendar = _compute_grid(column.times, time), {}
        kind, days = table.infer(time)
        if kind == "date" and days is not None:
            days = days[np.unique(codes, return_index=True)[1]]
            calendar = _compute_calendar(days, indices)
            indices = _skip_closed_periods(days, indices)
        units = np.zeros(table.rows, np.int64) if unit is None else read_units(table, unit)
        order = np.lexsort((codes, units))
        for index in np.flatnonzero((np.diff(units[order]) == 0) & (np.diff(codes[order]) == 0))[:1]:
            first_row, second_row = order[index : index + 2]
            scope = "" if unit is None else f" for {quoted(unit)} {quoted(table.series(unit)[int(first_row)])}"
            remedy = (
                "If the table is a panel, name its unit column with --unit. Otherwise aggregate"
                if unit is None
                else "Aggregate"
            )
            raise InputError(
                f"The time column {quoted(time)} has the duplicate period {labels[codes[first_row]]}{scope}, in rows "
                f"{first_row + 1} and {second_row + 1}. {remedy} to one row for each period."
            )
        codes = codes[order]
        return cls(order, units[order], indices[codes], {name: phases[codes] for name, phases in calendar.items()})

    @cached_property
    def unit_count(self) -> int:
        return int(np.count_nonzero(np.diff(self.units))) + 1

    @property
    def mean_length(self) -> float:
        """The mean number of rows in a unit."""
        return len(self.units) / self.unit_count

    @cached_property
    def elapsed(self) -> Integers:
        """The periods since each unit's first."""
        return self.indices - self.indices[np.searchsorted(self.units, self.units)]

    def find_lagged_rows(self, lag: int) -> Integers:
        """Return the row of the same unit that is `lag` periods earlier, or -1 where there is none."""
        keys = self.units * (self.indices.max() + lag + 1) + self.indices
        rows = np.searchsorted(keys, keys - lag)
        return np.where(keys[rows] == keys - lag, rows, -1)


def read_units(table: Table, unit: str) -> Integers:
    """Number the units in the order of their labels, which does not depend on the order of the rows."""
    labels = table.labels(unit, exact=True)
    if (labels.codes < 0).any():
        raise InputError(f"The unit column {quoted(unit)} is missing in row {labels.codes.argmin() + 1}. Fill it in.")
    return np.argsort(np.argsort(labels.keys))[labels.codes]


def _compute_grid(times: Floats, name: str) -> Integers:
    """Number the distinct times in steps of the shortest common interval, so that gaps keep their length."""
    intervals = np.diff(times)
    shortest = np.quantile(intervals, 0.1, method="lower")
    steps = intervals / intervals[(intervals >= shortest) & (intervals < (1 + _STEP_TOLERANCE) * shortest)].mean()
    step_counts = np.rint(steps).astype(np.int64)
    if step_counts.min() < 1 or np.mean(np.abs(steps - step_counts) < _STEP_TOLERANCE) < _MIN_REGULAR_SHARE:
        raise InputError(
            f"The time column {quoted(name)} is not regularly spaced, so a lag has no fixed length. Aggregate it to "
            "hours, days, weeks or months, or number the periods."
        )
    return np.append(0, step_counts.cumsum())


def _compute_calendar(days: Floats, indices: Integers) -> dict[str, Integers]:
    step = np.ptp(days) / indices[-1]
    margin = 0.25 * (step >= 0.9)  # daylight saving time moves a local midnight across midnight UTC
    dates = np.floor(days + margin).astype(np.int64).astype("M8[D]")
    months = dates.astype("M8[M]")
    calendar = {"month of year": months.astype(np.int64) % 12}
    if step < 1.1:
        calendar["day of week"] = dates.astype(np.int64) % 7
        calendar["day of month"] = (dates - months).astype(np.int64)
        calendar["month end"] = ((dates + np.timedelta64(1, "D")).astype("M8[M]") != months).astype(np.int64)
    if step < 0.9:
        calendar["hour of day"] = np.floor(days * 24 + 1e-6).astype(np.int64) % 24
    return calendar


def _skip_closed_periods(days: Floats, indices: Integers) -> Integers:
    """Drop the times of the week, or of the day, that never occur, so that Monday follows Friday in business days."""
    for cycle_days in (7, 1):
        cycle_length = round(cycle_days * indices[-1] / np.ptp(days))
        if cycle_length > 1 and indices[-1] >= _MIN_CYCLE_COUNT * cycle_length:
            open_phases, phases = np.unique(indices % cycle_length, return_inverse=True)
            return indices // cycle_length * len(open_phases) + phases
    return indices
