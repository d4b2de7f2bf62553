"""Converting a frame to cells that CSV can hold and that a spreadsheet does not evaluate."""

import json

import polars as pl

# A spreadsheet evaluates these as formulas. Signed numbers, phone numbers, arrows and ids such as "-ab3" stay exact.
_FORMULA_PATTERN = r"^\s*[=@]|^[\t\r]|^\s*[-+].*[-+*/^&(|!=<>]"
_SAFE_PATTERN = r"^[-+]?\d*\.?\d+[eE][-+]\d+$|^\+\d[\d ]*( ?-\d{3,}){2,}$|^-\w*[A-Za-z]{4}[\w-]*$|^-+>?$"


def escape_frame(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return the frame to write as CSV, and the names of the columns whose header or values it alters."""
    columns, altered_names = [], []
    for column, header in zip(frame, _escape_formulas(pl.Series(frame.columns, dtype=pl.String)), strict=True):
        escaped = _escape_column(column)
        if escaped is not column or header != column.name:
            altered_names.append(column.name)
        columns.append(escaped.alias(header))
    return pl.DataFrame(columns), altered_names


def _escape_column(column: pl.Series) -> pl.Series:
    """Returns `column` itself if CSV holds it exactly."""
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _escape_formulas(column)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype.is_nested():
        values = [None if value is None else json.dumps(value, default=str) for value in column.to_list()]
        return pl.Series(values, dtype=pl.String)
    return column


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix each formula with an apostrophe. Returns `column` itself if it has none."""
    text = column.cast(pl.String)
    is_formula = (text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_SAFE_PATTERN)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text) if is_formula.any() else column
