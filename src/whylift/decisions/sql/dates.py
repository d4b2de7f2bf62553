"""A column as a date in UTC in SQL.

Dates are parsed from their text, by position. That gives one result for DATE, TIMESTAMP and text columns in every
session time zone, and works in SQLite, which has no date type.
"""

from datetime import date, timedelta

from whylift.decisions.sql.dialects import Dialect
from whylift.decisions.sql.formats import DateFormat
from whylift.decisions.sql.numbers import build_cast
from whylift.decisions.sql.syntax import build_case, build_error, build_list, build_literal, transpile_template

MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
UTC_SUFFIXES = ("z", " utc")
_ISO_DATE, _ISO_TIMESTAMP = "____-__-__%", "____-__-_____:__%"
_CENTURY_PIVOT = 70  # a two-digit year below it is in the 2000s


class DateExpressions:
    """The date in UTC is the local date plus a day shift of -1, 0 or 1."""

    def __init__(self, dialect: Dialect, column: str, date_format: DateFormat) -> None:
        template = (date_format.is_zone_aware and dialect.instant_text) or dialect.temporal_text
        self._dialect, self._format = dialect, date_format
        self._text = f"LOWER({dialect.text.format(template.format(column))})"
        self._error = build_error(dialect, "unexpected date format", self._text)

    def build_local_date(self) -> str:
        """The number YYYYMMDD, or NULL where the date is missing. Text in an unexpected format fails the query."""
        text, layouts = self._text, self._format.layouts
        branches = [
            (f"COALESCE({text}, '') IN {build_list(self._dialect, ['', *self._format.missing_tokens])}", "NULL")
        ]
        if not self._format.has_time:
            branches.append((self._build_has_offset(), self._error))
        branches += [(self._build_layout_match(layout), self._build_layout_date(layout)) for layout in layouts]
        iso_digits = transpile_template(self._dialect, "REPLACE(SUBSTRING(:a, 1, 10), '-', '')", text)
        branches.append((self._build_like(_ISO_DATE), build_cast(self._dialect, iso_digits)))
        local_date = build_case(branches, self._error)
        if not (named := [layout for layout in layouts if "b" in layout]):
            return local_date
        # The month lookup is long, so the layouts share it.
        months = [(self._build_like(f"%{name}%"), 100 * number) for number, name in enumerate(MONTH_NAMES, start=1)]
        is_named = " OR ".join(map(self._build_layout_match, named))
        is_unknown = f"({is_named}) AND NOT {self._build_like(_ISO_DATE)} AND NOT {branches[0][0]}"
        return f"({local_date} + {build_case([*months, (is_unknown, self._error)], 0)})"

    def build_day_shift(self) -> str:
        if not self._format.has_time:
            return "0"
        minutes = f"{self._build_digits(12, 2)} * 60 + {self._build_digits(15, 2)} - {self._build_offset()}"
        shift = f"FLOOR(({minutes}) / 1440)"
        return build_case([(self._build_like(_ISO_TIMESTAMP), shift), (self._build_has_offset(), self._error)], 0)

    def build_comparison(self, operator: str, day: date) -> str:
        """Compare the date in UTC with `day`."""
        bounds = {shift: f"{day - timedelta(shift):%Y%m%d}" for shift in (-1, 0, 1)}
        bound = bounds[0]
        if self._format.has_time:
            bound = f"CASE {self.build_day_shift()} WHEN -1 THEN {bounds[-1]} WHEN 1 THEN {bounds[1]} ELSE {bound} END"
        return f"{self.build_local_date()} {operator} {bound}"

    def _build_like(self, pattern: str, text: str | None = None) -> str:
        return f"{text or self._text} LIKE {build_literal(self._dialect, pattern)}"

    def _build_digits(self, start: int, length: int) -> str:
        return transpile_template(self._dialect, f"CAST(SUBSTRING(:a, {start}, {length}) AS DOUBLE)", self._text)

    def _build_layout_match(self, layout: str) -> str:
        pattern = "".join("_" if character in "dmyb" else character for character in layout)
        return self._build_like(f"{pattern}%", transpile_template(self._dialect, ":a || ' '", self._text))

    def _build_layout_date(self, layout: str) -> str:
        """Without the month, if that is a name. A layout without a day gives the first of the month."""
        year, month, day = (self._build_digits(layout.find(field) + 1, layout.count(field)) for field in "ymd")
        if layout.count("y") == 2:
            year = f"({year} + {build_case([(f'{year} < {_CENTURY_PIVOT}', 2000)], 1900)})"
        return f"{year} * 10000" + f" + {month} * 100" * ("m" in layout) + f" + {day if 'd' in layout else 1}"

    def _build_ends_in_digit(self) -> str:
        return transpile_template(self._dialect, "SUBSTRING(:a, LENGTH(:a), 1) BETWEEN '0' AND '9'", self._text)

    def _build_has_offset(self) -> str:
        """Whether a time is followed by a numeric offset, or by a suffix that is not known to mean UTC."""
        suffixes = [*UTC_SUFFIXES, *(suffix for suffix, offset in self._format.suffix_offsets if offset == 0)]
        is_utc = " OR ".join([self._build_ends_in_digit(), *(self._build_like(f"%{suffix}") for suffix in suffixes)])
        has_sign = " OR ".join(self._build_like(f"%:%{sign}%") for sign in "+-")
        return f"{self._build_like('%:%')} AND ({has_sign} OR NOT ({is_utc}))"

    def _build_offset(self) -> str:
        """Minutes east of UTC, from +HH, +HHMM, +HH:MM or a suffix."""
        branches: list[tuple[str, object]] = []
        for pattern in ("__", "____", "__:__"):
            is_match = " OR ".join(self._build_like(f"%:%{sign}{pattern}") for sign in "+-")
            sign, offset = (f"SUBSTRING(:a, LENGTH(:a) - {len(pattern)}, {length})" for length in (1, 3))
            offset = f"CAST({offset} AS DOUBLE) * 60"
            if len(pattern) > 2:
                offset += f" + CAST({sign} || SUBSTRING(:a, LENGTH(:a) - 1, 2) AS DOUBLE)"
            branches.append((is_match, transpile_template(self._dialect, offset, self._text)))
        branches += [(self._build_like(f"%{suffix}"), offset) for suffix, offset in self._format.suffix_offsets]
        return build_case([*branches, (self._build_has_offset(), self._error)], 0)
