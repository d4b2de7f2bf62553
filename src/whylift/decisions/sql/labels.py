"""Matching a column against labels in SQL, whatever its collation."""

from collections.abc import Iterable
from functools import cache

from whylift.decisions.sql.dialects import Dialect
from whylift.decisions.sql.syntax import build_literal, build_replacements

_MAX_CASED_CODE_POINT = 0x1FFFF


def fold_label(text: str) -> str:
    """Lowercase one character at a time, without outer spaces."""
    return "".join(character.lower()[0] for character in text.strip(" "))


def build_label_match(dialect: Dialect, column: str, labels: Iterable[str]) -> str:
    """True where `fold_label` of the column's text is among `labels`."""
    labels = [label for label in labels if fold_label(label) == label]
    # LOWER differs between engines beyond ASCII, so the other letters that matter are mapped explicitly.
    characters = set("".join(labels))
    pairs = [(upper, lower) for upper, lower in _list_case_pairs() if lower in characters]
    text = dialect.text.format(column)
    if pairs and dialect.has_translate:
        uppercase, lowercase = (build_literal(dialect, "".join(side)) for side in zip(*pairs, strict=True))
        text = f"TRANSLATE({text}, {uppercase}, {lowercase})"
    else:
        text = build_replacements(dialect, text, pairs)
    literals = [build_literal(dialect, label) for label in labels]
    if dialect.name == "mysql":  # the text of a BIT(1) is one byte
        literals += [f"_utf8mb4 X'0{bit}'" for bit in "01" if bit in labels]
    return f"LOWER({text}) IN ({', '.join(literals)})"


@cache
def _list_case_pairs() -> list[tuple[str, str]]:
    characters = map(chr, range(0x80, _MAX_CASED_CODE_POINT + 1))
    return [(character, fold_label(character)) for character in characters if character.lower() != character]
