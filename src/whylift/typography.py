"""Measures and wraps SVG labels. The browser chooses the font, so widths are upper estimates."""

import re
import unicodedata
from bisect import bisect_right
from functools import cache
from itertools import accumulate

FONT_FAMILIES = ("Helvetica", "Arial", "sans-serif")
# Control characters, line separators, and code points that XML or UTF-8 forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Advance widths in em, for the wider of Arial and DejaVu Sans.
_ASCII_WIDTHS = {" ',./:;I\\ijl|": 0.34, '!()-[]frt"': 0.44, "#&+<=>^~": 0.84, "%@MWmw": 1.02}


def sanitize_text(text: str) -> str:
    """Replace each unprintable character with a space. Joiners stay, because emoji and Persian need them."""
    return _UNPRINTABLE.sub(" ", text)


def estimate_width(text: str, font_size: float) -> float:
    """Estimate the width of one line of `text`, in the unit of `font_size`."""
    return font_size * sum(map(_estimate_advance, text))


def wrap_text(text: str, max_width: float, font_size: float, max_line_count: int) -> list[str]:
    """Split sanitized `text` into lines. Excess text is cut from the middle, since labels often differ at the end."""
    remainder, max_em = sanitize_text(text).strip(), max_width / font_size
    lines: list[str] = []
    while (fitting_count := _count_fitting_characters(remainder, max_em)) < len(remainder):
        if len(lines) == max_line_count - 1:
            half_em = (max_em - _estimate_advance("…")) / 2
            head_count, tail_count = (_count_fitting_characters(remainder[::step], half_em) for step in (1, -1))
            return [*lines, f"{remainder[:head_count]}…{remainder[-tail_count:]}"]
        word_ends = (remainder.rfind(separator, fitting_count // 2, fitting_count) + 1 for separator in " _/-")
        break_index = next(filter(None, word_ends), fitting_count)
        lines.append(remainder[:break_index].rstrip())
        remainder = remainder[break_index:].lstrip()
    return [*lines, remainder]


def _count_fitting_characters(text: str, max_em: float) -> int:
    return max(1, bisect_right(list(accumulate(map(_estimate_advance, text))), max_em))


@cache
def _estimate_advance(character: str) -> float:
    if character.isascii():
        default_width = 0.79 if character.isupper() else 0.64
        return next((width for group, width in _ASCII_WIDTHS.items() if character in group), default_width)
    category = unicodedata.category(character)
    if category in ("Mn", "Me", "Cf"):  # combining marks and joiners
        return 0
    if category[0] == "S":  # emoji and other symbols
        return 1.3
    return 1.05 if unicodedata.east_asian_width(character) in "WF" or character.isupper() or character == "…" else 0.8
