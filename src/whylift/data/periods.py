"""The time column of a panel: the order of its periods, and their spacing on the calendar."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers
from whylift.data.table import Labels, Table, table_of
from whylift.errors import InputError, quoted

_MAX_STEP = 30  # in median steps between periods
_DAYS_PER_MONTH = 365.2425 / 12
_MONTH_TOLERANCE = 4  # days by which a monthly date may differ from an even grid
_PERIOD_CODE = re.compile(r"(19\d\d|20\d\d)([-/ 年.]?)([hqmw]?)(\d{1,2})月?")
_OTHER_PERIOD_CODES = (
    re.compile(r"(?P<unit>[hqmw])(?P<number>\d\d?)\W+(?:fy ?)?(?P<year>\d\d|\d{4})"),
    re.compile(r"(?P<number>\d)(?P<unit>[hq])\W*(?P<year>\d\d|\d{4})"),
    re.compile(r"(?:fy ?)?(?P<year>\d\d|\d{4})\W*(?P<unit>[hq])(?P<number>\d)"),
    re.compile(r"(?P<number>\d\d?)[-/](?P<unit>)(?P<year>\d{4})"),
)
_CALENDARS = {"h": "half-years", "q": "quarters", "m": "months", "w": "ISO weeks"}
_PERIODS_PER_YEAR = {"half-years": 2, "quarters": 4, "months": 12, "52-week years": 52}


@dataclass(frozen=True)
class Periods:
    row_period: Integers
    labels: list[Any]
    times: Floats  # in median steps
    ambiguity: str | None  # why the labels give the periods' order but not their spacing

    def validate_spacing(self, column: str) -> None:
        """Raise unless a trend can be extrapolated along `times`."""
        if self.ambiguity:
            raise InputError(
                f"The time {quoted(column)} is ambiguous: {self.ambiguity}. "
                "Give dates, or ISO labels such as 2026Q1, 2026M01 or 2026-W05."
            )
        steps = np.diff(self.times)
        if steps.max() > _MAX_STEP:
            index = int(steps.argmax())
            raise InputError(
                f"The time {quoted(column)} jumps from {self.labels[index]} to {self.labels[index + 1]}, over "
                f"{_MAX_STEP} median steps, so a trend cannot be extrapolated. "
                "Give dates, or number the periods 1, 2, 3."
            )


def read_periods(table: Table, column: str) -> Periods:
    labels = table.labels(column)
    if (labels.codes < 0).any():
        raise InputError(f"The time {quoted(column)} is blank in row {labels.codes.argmin() + 1}. Fill it in.")
    display_labels: list[Any] = labels.names
    times, ambiguity = _parse_period_codes(replace(labels, keys=list(map(_move_year_first, labels.keys))))
    if times is None:
        times, display_labels = _parse_numbers_or_dates(table, column, labels)
    times, first_index, label_period = np.unique(times, return_index=True, return_inverse=True)
    if len(times) < 2:
        raise InputError(f"Every row has {quoted(column)} {display_labels[0]}. Add periods from before treatment.")
    return Periods(
        row_period=label_period[labels.codes],
        labels=[display_labels[index] for index in first_index],
        times=(times - times[0]) / np.median(np.diff(times)),
        ambiguity=ambiguity,
    )


def _parse_numbers_or_dates(table: Table, column: str, labels: Labels) -> tuple[Floats, list[Any]]:
    """Each label's time, and its form in messages."""
    first_rows = np.unique(labels.codes, return_index=True)[1]
    kind, numbers = table.infer(column)
    if numbers is None:
        return _order_labels(table, column, labels, first_rows), labels.names
    times = np.asarray(numbers[first_rows], np.float64)
    if not np.isfinite(times).all():
        row = first_rows[np.isfinite(times).argmin()]
        raise InputError(f"The time {quoted(column)} is blank in row {row + 1}. Fill it in.")
    if kind == "date" or table.fetch(column).dtype in (pl.Duration, pl.Time):
        return _convert_monthly_dates(times), labels.names
    return times, [int(time) if time % 1 == 0 else time for time in times.tolist()]


def _order_labels(table: Table, column: str, labels: Labels, first_rows: Integers) -> Floats:
    """Times for labels such as "Week 7", for an ordered category, or for dates that are typed as a category."""
    for pattern in (r"(\D*)(\d+)(\D*)", r"(\D*?)([-+]?\d+)(\D*)"):  # a hyphen in every label is no minus sign
        numbered = [match for key in labels.keys if (match := re.fullmatch(pattern, key))]
        if len(numbered) == len(labels.keys) and len({match.group(1, 3) for match in numbered}) == 1:
            return np.array([match[2] for match in numbered], np.float64)
    if (series := table.series(column)).dtype == pl.Enum:
        return series.to_physical().to_numpy()[first_rows].astype(np.float64)
    starts = [re.sub(r"/\d{4}-\d\d-\d\d$", "", name) for name in labels.names]  # pandas writes a week as a range
    kind, days = replace(table_of({column: starts}), spelling=table.spelling).infer(column)
    if kind != "date" or days is None or np.isnan(days).any():
        raise InputError(
            f"The time {quoted(column)} holds {quoted(labels.names[0])}, which has no clear order. "
            "Give numbers, dates, an ordered category, or labels such as 2026-01, Jan 2026 or 2026Q1."
        )
    return _convert_monthly_dates(days)


def _move_year_first(key: str) -> str:
    """Spell Q3 2024, 3Q24, FY24 Q3 and 10/2025 as `_PERIOD_CODE` expects."""
    for pattern in _OTHER_PERIOD_CODES:
        if match := pattern.fullmatch(key):
            return f"{match['year'].rjust(3, '0').rjust(4, '2')}-{match['unit']}{match['number']}"
    return key


def _convert_monthly_dates(days: Floats) -> Floats:
    """Month numbers if the dates are whole months apart, so that they agree with month labels; otherwise `days`."""
    months = (days - days.min()) / _DAYS_PER_MONTH
    month_numbers = np.rint(months)
    is_on_grid = np.abs(months - month_numbers).max() * _DAYS_PER_MONTH <= _MONTH_TOLERANCE
    return month_numbers if is_on_grid and len(np.unique(month_numbers)) == len(np.unique(days)) else days


def _parse_period_codes(labels: Labels) -> tuple[Floats | None, str | None]:
    """Times for labels such as 20260131, 202601 or 2026Q1, or None for other labels; and any ambiguity."""
    with suppress(ValueError):
        if all(re.fullmatch(r"(19|20)\d{6}", key) for key in labels.keys):
            days = np.array([date.fromisoformat(key).toordinal() for key in labels.keys], np.float64)
            return _convert_monthly_dates(days), None
    codes = [code for key in labels.keys if (code := _PERIOD_CODE.fullmatch(key))]
    if len(codes) < len(labels.keys) or len({code[3] for code in codes}) > 1:
        return None, None
    years, numbers = (np.array([int(code[group]) for code in codes]) for group in (1, 4))
    readings = _compute_calendar_times(years, numbers)
    is_numeric = all(code[0].replace(".", "").isdigit() for code in codes)
    if is_numeric:
        readings["plain numbers"] = np.array(labels.keys, np.float64)
    calendar = _infer_calendar(codes, int(numbers.max()), is_numeric)
    if calendar not in readings:
        if calendar != "ISO weeks" or is_numeric or numbers.max() > 54:
            return None, None
        invalid = next(name for name, *code in zip(labels.names, years, numbers, strict=True) if not _is_week(*code))
        return years * 55.0 + numbers, f"{quoted(invalid)} is no ISO week, and may be a partial week or a full one"
    is_explicit = bool(codes[0][3]) or labels.keys[0].endswith("月")
    return readings[calendar], None if is_explicit else _describe_ambiguity(readings, calendar, labels.names)


def _infer_calendar(codes: list[re.Match[str]], max_number: int, is_numeric: bool) -> str:
    """The conventional reading of the codes' format."""
    if codes[0][3]:
        return _CALENDARS[codes[0][3]]
    if codes[0][0].endswith("月"):
        return "months"
    has_one_digit = all(len(code[4]) == 1 for code in codes)
    if is_numeric and (codes[0][2] == "." or (has_one_digit and max_number > 4)):
        return "plain numbers"
    if max_number > 12:
        return "ISO weeks"
    return "quarters" if has_one_digit and max_number <= 4 else "months"


def _compute_calendar_times(years: Integers, numbers: Integers) -> dict[str, Floats]:
    """Times under each calendar in which every code is valid."""
    readings = {
        calendar: (years * count + numbers).astype(np.float64)
        for calendar, count in _PERIODS_PER_YEAR.items()
        if numbers.min() >= 1 and numbers.max() <= count
    }
    codes = list(zip(years.tolist(), numbers.tolist(), strict=True))
    if all(_is_week(year, week) for year, week in codes):
        readings["ISO weeks"] = np.array([date.fromisocalendar(*code, 1).toordinal() // 7 for code in codes], float)
    return readings


def _is_week(year: int, week: int) -> bool:
    return 1 <= week <= date(year, 12, 28).isocalendar().week  # December 28 is always in the last ISO week


def _describe_ambiguity(readings: dict[str, Floats], calendar: str, names: list[str]) -> str | None:
    """Name a second reading under which fewer periods are absent than under the conventional `calendar`."""

    def count_steps(times: Floats) -> float:
        distinct = np.unique(times)
        return round(np.ptp(distinct) / np.diff(distinct).min(initial=np.inf), 6)

    alternative = min(readings, key=lambda name: count_steps(readings[name]))
    if count_steps(readings[alternative]) >= count_steps(readings[calendar]):
        return None
    order = np.argsort(readings[calendar])
    index = int(np.diff(readings[calendar][order]).argmax())
    earlier, later = (quoted(names[label]) for label in order[index : index + 2])
    return f"its codes may be {calendar} or {alternative}, which differ in the time from {earlier} to {later}"
