"""Refusing a workbook that would not fit in memory. Its reader lays each sheet out whole, empty cells included."""

import io
import re
import zipfile
from collections.abc import Iterator

from whylift.errors import InputError, quoted

MOST_BYTES, MOST_CELLS = 2 << 30, 50_000_000
_CHUNK, _OVERLAP = 1 << 22, 1 << 10
_FAR = re.compile(rb' r="[A-Z](?:[A-Z]|\d{7})')  # 26 columns of under a million rows are within the limit
_FILLED = re.compile(rb' r="([A-Z]{1,9})(\d{1,18})"[^<>]*(?<!/)><(?!/)')  # a cell that is only formatted takes no room


def refuse_too_large(name: str, content: bytes) -> None:
    if not content.startswith(b"PK"):
        return  # an .xls file is not packed
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        if sum(member.file_size for member in book.infolist()) > MOST_BYTES:
            raise InputError(
                f"{quoted(name)} unpacks to more than the limit of {MOST_BYTES >> 30} GB. "
                "Save the table as CSV or Parquet."
            )
        for member in book.infolist():
            if "worksheets/" in member.filename and any(map(_FAR.search, _chunks(book, member))):
                _refuse_far_cells(name, _chunks(book, member))


def _chunks(book: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """They overlap, so that each tag is whole in one."""
    with book.open(member) as stream:
        chunk = b""
        while more := stream.read(_CHUNK):
            yield (chunk := chunk[-_OVERLAP:] + more)


def _refuse_far_cells(name: str, chunks: Iterator[bytes]) -> None:
    rows, columns, last = 0, 0, b""
    for cells in filter(None, map(_FILLED.findall, chunks)):
        letters, numbers = map(set, zip(*cells, strict=True))
        rows, (columns, last) = (
            max(rows, *map(int, numbers)),
            max((columns, last), *zip(map(_number, letters), letters, strict=True)),
        )
        if rows * columns > MOST_CELLS:
            raise InputError(
                f"A sheet of {quoted(name)} reaches row {rows:,} and column {last.decode()}, and the limit is "
                f"{MOST_CELLS:,} cells, empty ones included. Delete stray cells, or save the table as CSV."
            )


def _number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
