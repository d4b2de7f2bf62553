"""Finding a table's header among titles and notes, and trimming what is not data."""

from collections.abc import Sequence
from statistics import multimode

import polars as pl

from whylift.data.labels import key_of, refuse_repeated
from whylift.errors import InputError, quoted

SEARCHED_ROWS = 50
MOST_COLUMNS = 20_000
_NOTHING = r"^[\s`-]*$"  # also a rule under the header, or the fence of pasted Markdown
_TOTAL_WORDS = ("total", "totals", "grand total", "sum", "合计", "总计")


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> int:
    """The row with most of the names expected; without any, the first that is as full as the data."""
    wanted = {key_of(name) for name in expected}
    hits = [len(wanted & {key_of(cell) for cell in row}) if wanted else 0 for row in rows]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if max(hits, default=0):
        return max(range(len(rows)), key=lambda row: (hits[row], filled[row] > 1))
    usual_width = max(multimode(len(row) for row, count in zip(rows, filled, strict=True) if count), default=0)
    fullest = max((count for count in filled if count <= usual_width), default=0)
    for at, count in enumerate(filled):
        if count == fullest or (count == fullest - 1 > 1 and not rows[at][0].strip()):  # a saved index has no name
            return at
    return 0


def refuse_too_wide(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep those you need.")


def column_names(header: Sequence[str]) -> list[str]:
    """The header's names. A column without one gets the empty name."""
    names = [cell.strip() for cell in header]
    refuse_repeated(filter(None, names))
    return names


def without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Drops rows in which every cell is blank. Looks further only where the columns so far are."""
    empty = pl.int_range(len(frame), eager=True)
    for column in frame:
        cells = column if len(empty) == len(frame) else column.gather(empty)
        blank = cells.str.contains(_NOTHING) if column.dtype == pl.String else cells.is_null()
        empty = empty.filter(blank.fill_null(True))
        if empty.is_empty():
            return frame
    return frame.filter(~pl.int_range(len(frame), eager=True).is_in(empty.implode()))


def refuse_totals(frame: pl.DataFrame, first_row: int) -> None:
    """Stops at a spreadsheet's closing row of sums, which would otherwise count as a unit."""
    if len(frame) < 2 or frame.dtypes[0] != pl.String:
        return
    label = frame[-1, 0]
    if key_of(label).rstrip(":") in _TOTAL_WORDS and (frame[:, 0] == label).sum() == 1:
        raise InputError(f"Row {first_row + len(frame)} starts with {quoted(label)}: a row of totals. Remove it.")
