"""Numbers as locales and ledgers write them: digit groups, either decimal mark, signs, percentages and units."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import polars as pl
lazy import babel
lazy import babel.numbers

DIGITS = r"(?:\B[.,])?[0-9](?:[0-9., '’]*[0-9])?(?:\.[-–]*)?(?:[eE][-+]?[0-9]+)?"
_AFFIXES = re.compile(r"([-+(]?) ?([^\d\s#()+-]*) ?([-+(]?)#( ?)([^\d\s#()+-]*)([-)]?)(?: ?([^\d\s#()+-]+))?")
_TERRITORIES = "BG CZ DK HU ID KE MY PE PK PL RO SE UA ZA"  # whose currency symbols are letters


def split_numbers(cells: pl.Series) -> pl.DataFrame:
    """Split each cell into `digits`, `sign` and `unit`. The sign is null where the cell is not a number."""
    cells = cells.str.replace(r"^(\p{Sc}) *-$|^- *(\p{Sc})$", "${1}${2}0")  # zero in Excel's accounting format
    templates = cells.str.replace(DIGITS, "#")
    affixes = {template: _parse_affixes(template) for template in templates.drop_nulls().unique().head(1000)}
    columns = {
        name: templates.replace_strict({key: value[index] for key, value in affixes.items() if value}, default=None)
        for index, name in enumerate(("sign", "unit"))
    }
    return pl.DataFrame({"digits": cells.str.extract(DIGITS, 0).str.strip_chars_end(".-–"), **columns}).cast(pl.String)


def parse_numbers(split: pl.DataFrame, decimal_mark: str) -> pl.Series:
    """Convert the result of `split_numbers`, with null where the digits do not fit `decimal_mark`."""
    group = "[, '’]" if decimal_mark == "." else "[. '’]"
    fraction = rf"([{decimal_mark}]\d*)?"
    pattern = rf"^(\d*{fraction}([eE].*)?|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}{fraction})$"
    digits = pl.col("digits").str.replace_many(list(group[1:-1]), [""]).str.replace(",", ".", literal=True)
    # An exponent, unlike a division, gives 12.3% the very float of 0.123.
    exponent = pl.when(pl.col("unit") == "%").then(pl.lit("e-2")).otherwise(pl.lit(""))
    text = split.select(
        pl.when(pl.col("digits").str.contains(pattern)).then(pl.col("sign") + digits + exponent)
    ).to_series()
    integers = text.cast(pl.Int64, strict=False)
    return integers if integers.count() == text.count() else text.cast(pl.Float64, strict=False)


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those cells that have only one reading."""
    pattern = re.compile(r"\W*(?:0([.,])\d+|\d+([.,])(?:\d\d?|\d{4,})|[\d.]+(,)\d\d?|[\d,]+(\.)\d\d?)\W*")
    return {match[match.lastindex or 0] for cell in cells if (match := pattern.fullmatch(cell))}


def is_currency(unit: str) -> bool:
    """Whether `unit` is a currency sign or an ISO 4217 code."""
    has_sign = len(unit) <= 4 and any(unicodedata.category(char) == "Sc" or char in "元円원" for char in unit)
    return has_sign or (len(unit) == 3 and unit.isupper() and babel.numbers.is_currency(unit))


def _parse_affixes(template: str) -> tuple[str, str] | None:
    """The sign and unit of a template such as "(# EUR)", in which # stands for the digits."""
    match = _AFFIXES.fullmatch(re.sub("#,[-–]+", "#", template).replace("−", "-"))  # 5,- is a whole amount
    if not match:
        return None
    outer_sign, prefix, inner_sign, space, suffix, closing, outer_suffix = match.groups("")
    signs, unit = outer_sign + inner_sign + closing, prefix + suffix + outer_suffix
    if signs not in ("", "+", "-", "()") or (unit not in (prefix, suffix, outer_suffix) and prefix != "$"):
        return None
    is_measure = unit.rstrip(".").isalpha() and (prefix.endswith(".") if prefix else space)
    if unit in ("", "%") or is_currency(unit) or is_measure or _is_local_currency(unit):
        return "-" * (signs in ("-", "()")), unit
    return None


def _is_local_currency(unit: str) -> bool:
    return len(unit) <= 4 and unit.rstrip(".") in _list_local_currencies()


@cache
def _list_local_currencies() -> set[str]:
    locales = [babel.Locale.parse(f"und_{territory}") for territory in _TERRITORIES.split()]
    return {symbol.rstrip(".") for locale in locales for symbol in locale.currency_symbols.values()}
