"""Excel and OpenDocument workbooks."""

import logging
from collections.abc import Iterator, Sequence

import polars as pl
lazy import fastexcel

from whylift.data.header import SEARCHED_ROWS, column_names, find_header, refuse_too_wide
from whylift.data.labels import BLANK_WORDS, matches
from whylift.data.parts import Part
from whylift.data.workbook_limits import refuse_too_large
from whylift.errors import InputError, listed, quoted

# Otherwise it prints a warning for each empty column.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


class Workbook:
    def __init__(self, part: Part, expected: Sequence[str], sheet: str | None) -> None:
        path, content = part.file, part.file.read_bytes()
        try:
            refuse_too_large(path.name, content)
            self._book = fastexcel.read_excel(content)
            sheets = self._book.sheet_names if sheet is None else matches(sheet, self._book.sheet_names)
            tops = {name: rows for name in sheets if (rows := self._top_rows(name))}
        except fastexcel.FastExcelError as error:
            if "limit exceeded" in str(error):  # the reader's own, for OpenDocument
                raise InputError(
                    f"A sheet of {quoted(path.name)} spans too many cells, empty ones included. Delete stray cells, "
                    "or save the table as CSV."
                ) from None
            raise
        headers = {name: find_header(rows, expected) for name, rows in tops.items()}
        hits = {name: sum(bool(matches(e, tops[name][row])) for e in expected) for name, row in headers.items()}
        fitting = [name for name in hits if hits[name] == max(hits.values())]
        if len(fitting) != 1:
            trouble = "several sheets that could be the table" if fitting else "no such sheet with data"
            names = listed(fitting or self._book.sheet_names)
            raise InputError(f"{quoted(path.name)} has {trouble}. Choose with --sheet among {names}.")
        self._sheet, self._header = fitting[0], headers[fitting[0]]
        self.names = column_names(tops[self._sheet][self._header])

    def _top_rows(self, sheet: str) -> list[list[str]]:
        top = self._book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=SEARCHED_ROWS, dtypes="string")
        refuse_too_wide(top.width)
        return [[cell or "" for cell in row] for row in top.to_polars().rows()]

    def read_batches(self) -> Iterator[pl.DataFrame]:
        def load(as_text: bool) -> pl.DataFrame:
            return self._book.load_sheet(
                self._sheet,
                header_row=None,
                skip_rows=self._header + 1,
                schema_sample_rows=None,
                dtypes="string" if as_text else None,
            ).to_polars()

        # Typed cells keep every digit, but typing turns words such as "None" among numbers into blanks.
        pairs = zip(load(as_text=False), load(as_text=True), strict=True)
        columns = [_plain(typed) if _is_lossless(typed, text) else text for typed, text in pairs]
        yield pl.DataFrame({str(number): column for number, column in enumerate(columns)})


def _is_lossless(typed: pl.Series, text: pl.Series) -> bool:
    return typed.dtype != pl.String and text.filter(typed.is_null()).str.to_lowercase().is_in(BLANK_WORDS).all()


def _plain(column: pl.Series) -> pl.Series:
    """Workbooks hold all numbers as floats and all dates as moments."""
    if column.dtype == pl.Float64 and ((column == column.round()) & (column.abs() < 2**53)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime and (column == column.dt.truncate("1d")).all():
        return column.cast(pl.Date)
    return column
