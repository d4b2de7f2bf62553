"""Edges and names as people write them."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whylift.data.files import PathLike
from whylift.data.text import encoding_of
from whylift.errors import InputError, listed, quoted

Edge = tuple[str, str, str]
MARKS = ("->", "--", "<->", "o->", "o-o")
MOST_BYTES, MOST_LINES, MOST_NAMES = 20 << 20, 200_000, 5000
_REVERSED = {"<-": "->", "<-o": "o->"}
_NAME = r'"(?:[^"]|"")*"|[^"]*?[^"\s]'
_EDGE = re.compile(rf"({_NAME})(?:\s+(o->|o-o|<-o)\s+|\s*(<->|->|<-|--)\s*)({_NAME})")


def parse_edge(edge: Any) -> Edge:
    """From "a -> b", (a, b) or (a, mark, b)."""
    parts: Any = edge
    if isinstance(edge, str):
        found = _EDGE.fullmatch(edge.strip()) if len(edge) < 1000 else None
        several = found and not found[4].startswith('"') and _EDGE.fullmatch(found[4])
        parts = (_unquoted(found[1]), found[2] or found[3], _unquoted(found[4])) if found and not several else ()
    if isinstance(parts, tuple | list) and len(parts) in (2, 3):
        first, mark, second = map(str, (parts[0], parts[1] if len(parts) == 3 else "->", parts[-1]))
        if first == second:
            raise InputError(f"{quoted(first)} has an edge to itself. Remove it.")
        if mark in MARKS or mark in _REVERSED:
            return (second, _REVERSED[mark], first) if mark in _REVERSED else (first, mark, second)
    raise InputError(f'{quoted(edge)} is not one edge. Write it as "a -> b", with one of the marks {listed(MARKS)}.')


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def split_names(text: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]
    except csv.Error:
        raise InputError(f"{quoted(text)} is not a list of names. Separate them with commas.") from None


def text_of(path: PathLike) -> str:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f'There is no file at "{path}". Check the path.')
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f'"{path}" is larger than the limit of {MOST_BYTES >> 20} MB. Check the path.')
    try:
        text = (content := path.read_bytes()).decode(encoding_of(content)).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f'"{path}" is not text. Save it as UTF-8.') from None
    if not text.strip():
        raise InputError(f'"{path}" is empty. Save it again.')
    return text


def each_line[Read](text: str, read: Callable[[str], Read]) -> list[Read]:
    """Of all but the empty lines and those that begin with #. An error names its line."""
    refuse_too_many(len(lines := text.splitlines()), MOST_LINES, "lines")
    found = []
    for number, line in enumerate(map(str.strip, lines), start=1):
        try:
            found += [read(line)] if line and not line.startswith("#") else []
        except InputError as error:
            raise InputError(f"Line {number}: {error}") from None
    return found


def refuse_too_many(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(f"There are {count:,} {what}, and the limit is {most:,}. Keep those that matter.")
