"""A column as a double-precision number in SQL."""

from collections.abc import Iterable

import numpy as np

from whylift.decisions.sql.dialects import Dialect
from whylift.decisions.sql.formats import NumberFormat
from whylift.decisions.sql.syntax import build_case, build_error, build_list, build_replacements, transpile_template


def build_number(dialect: Dialect, column: str, number_format: NumberFormat | None = None) -> str:
    """NULL where the value is missing. Text that is neither plain nor in `number_format` fails the query."""
    text = dialect.text.format(column)
    if number_format is None:
        return _build_checked_cast(dialect, column, text)
    replaced = build_replacements(dialect, text, number_format.replacements)
    if number_format.has_trailing_minus:
        negated = transpile_template(dialect, "'-' || REPLACE(:a, '-', '')", replaced)
        replaced = build_case([(f"{text} LIKE '%-'", negated)], replaced)
    is_present = f"{text} NOT IN {build_list(dialect, ['', *number_format.missing_tokens])}"
    branches = [(is_present, _build_checked_cast(dialect, replaced, text))]
    # The database may hold as numbers what the export formatted. Their text must keep its point and its digits.
    if dialect.rounds_float_text or any(old == "." for old, _ in number_format.replacements):
        number = build_cast(dialect, column if dialect.rounds_float_text else text)
        branches.insert(0, (f"NOT {dialect.is_text.format(column)}", number))
    return build_case(branches)


def build_number_match(dialect: Dialect, column: str, values: Iterable[float]) -> str:
    """True where the column equals one of `values`, in single or double precision."""
    numbers = np.array(list(values))
    # Only fractions are rounded, since large integers that differ may be equal in single precision.
    numbers = np.union1d(numbers, numbers[numbers != np.rint(numbers)].astype(np.float32))
    literals = (build_cast(dialect, f"'{number!r}'") for number in numbers.tolist())
    return f"{build_number(dialect, column)} IN ({', '.join(literals)})"


def build_cast(dialect: Dialect, value: str) -> str:
    return transpile_template(dialect, "CAST(:a AS DOUBLE)", value)


def _build_checked_cast(dialect: Dialect, value: str, text: str) -> str:
    number = dialect.number.format(value) if dialect.number else build_cast(dialect, value)
    if dialect.is_number is None:
        return number
    error = build_error(dialect, "not a number", text)
    return build_case([(dialect.is_number.format(value), number), (f"{text} <> ''", error)])
