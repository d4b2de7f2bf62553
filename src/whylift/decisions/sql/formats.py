"""How a training column stored its numbers or dates, which SQL needs in order to parse them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NumberFormat:
    """Numbers as formatted text, such as "$1,200" or "12%"."""

    replacements: tuple[tuple[str, str], ...] = ()  # (old, new), which in this order leave a plain number
    has_trailing_minus: bool = False
    missing_tokens: tuple[str, ...] = ()  # besides the empty string
    is_supported: bool = True  # False if the other fields do not reproduce the parser's values


@dataclass(frozen=True)
class DateFormat:
    """Dates of any type. ISO 8601 text is always accepted.

    A layout has one character for each character of the text, up to the first one after the date: "d", "m" and "y"
    for digits, "b" for the letters of a month name, and separators as they are. An example is "dd/mm/yyyy ".
    """

    layouts: tuple[str, ...] = ()
    has_time: bool = False
    is_zone_aware: bool = False
    suffix_offsets: tuple[tuple[str, int], ...] = ()  # (" est", -300): minutes east of UTC
    missing_tokens: tuple[str, ...] = ()  # lowercase, besides the empty string
    is_supported: bool = True
