"""CSV and TSV files, read as batches of text."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import polars as pl
lazy import clevercsv

from whylift.data.header import SEARCHED_ROWS, column_names, find_header, refuse_too_wide
from whylift.data.parts import Part
from whylift.data.text import encoding_of
from whylift.errors import InputError, quoted

_BATCH_CHARACTERS = 1 << 23
_MAX_LINE_LENGTH, _MAX_SAMPLE_LENGTH = 1 << 24, 1 << 22


class DelimitedFile:
    def __init__(self, part: Part, expected: Sequence[str], encoding: str | None, separator: str | None) -> None:
        self._part, self._encoding = part, encoding or _detect_encoding(part)
        with self._open_text() as text:
            lines = _read_first_lines(text)
        if not "".join(lines).strip():
            raise InputError(f"{quoted(part.file.name)} is empty. Export it again.")
        lines[0] = lines[0].removeprefix("\ufeff")
        self.separator = separator or _detect_separator(lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows, line_numbers = zip(*((row, reader.line_num) for row in reader), strict=True)
        self._max_width = max(map(len, rows))
        refuse_too_wide(self._max_width)
        index = find_header(rows, expected)
        self.names, self._header_line = column_names(rows[index]), line_numbers[index]
        self.sample_cells = [cell for row in rows[index + 1 :] for cell in row]
        self._is_padded = lines[self._header_line - 1].count(self.separator + " ") >= len(self.names) - 1 > 0

    def read_batches(self) -> Iterator[pl.DataFrame]:
        """Yield frames of text, with a column for each of `names`."""
        with self._open_text() as text:
            for _ in range(self._header_line):
                text.readline()
            # Each column of a batch has a fixed cost, so a wide file needs larger batches.
            line_count, size = self._header_line, _BATCH_CHARACTERS * min(1 + len(self.names) // 100, 8)
            while batch := text.read(size) + text.readline(_MAX_LINE_LENGTH):
                pieces, is_quote_open = [batch], batch.count('"') % 2
                while is_quote_open and len(pieces) < 10_000 and (line := text.readline(_MAX_LINE_LENGTH)):
                    pieces.append(line)
                    is_quote_open ^= line.count('"') % 2
                batch = "".join(pieces)
                yield self._parse_batch(batch, line_count)
                line_count += batch.count("\n")

    def _parse_batch(self, batch: str, line_offset: int) -> pl.DataFrame:
        separator, width = self.separator, len(self.names)
        if self._is_padded:
            batch = batch.replace(f'{separator} "', f'{separator}"')
        batch = separator.join(map(str, range(self._max_width + 1))) + "\n" + batch  # spare cells must be empty
        # Where no cell starts with a quote, a quote is an ordinary character, as in 5" disk.
        quote = '"' if '"' in batch and (f'{separator}"' in batch or '\n"' in batch) else None
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(batch.encode(), separator=separator, quote_char=quote, infer_schema=False)
            if not any(cell.strip() for column in frame[:, width:] for cell in column.drop_nulls().unique()):
                return frame[:, :width]
        raise InputError(
            f"{quoted(self._part.file.name)}, {self._locate_error(batch, line_offset)}. Put quotes around each cell "
            "that holds a separator or a quote, and double the quotes inside it."
        )

    def _locate_error(self, batch: str, line_offset: int) -> str:
        """Describe the first malformed row, as Polars names no line."""
        lines, width = batch.split("\n")[1:], len(self.names)
        reader, start = csv.reader(lines, delimiter=self.separator, strict=True), 0
        with suppress(csv.Error):
            for row in reader:
                if len(row) > self._max_width + 1 or "".join(row[width:]).strip():
                    return f"line {line_offset + start + 1}: it has {len(row)} cells and the header has {width}"
                if "".join(lines[start : reader.line_num]).count('"') % 2:
                    break
                start = reader.line_num
        return f"line {line_offset + start + 1}: a quote is unmatched"

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        with self._part.open_bytes() as file:
            yield io.TextIOWrapper(file, self._encoding)


def _detect_encoding(part: Part) -> str:
    with part.open_bytes() as file:
        # End on a whole character: a line end, and in UTF-16 the zero byte after it.
        sample = file.read(1 << 20) + file.readline(_MAX_LINE_LENGTH)
        return encoding_of(sample + b"\0" * (file.read(1) == b"\0"))


def _read_first_lines(text: IO[str]) -> list[str]:
    lines: list[str] = []
    while len(lines) < SEARCHED_ROWS and sum(map(len, lines)) < _MAX_SAMPLE_LENGTH:
        lines.append(text.readline(_MAX_LINE_LENGTH))
    return list(filter(None, lines))


def _detect_separator(lines: list[str]) -> str:
    sample = "".join(line if len(line) < 100_000 else line[:20_000] + "\n" for line in lines)[:200_000]
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","
