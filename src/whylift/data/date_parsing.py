"""Dates and times as text. dateutil parses each distinct day, and Polars the times of day."""

import re
import zoneinfo
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

import polars as pl
lazy import babel
lazy import pyarrow as pa
lazy from dateutil import parser

DATE_PATTERN = (
    r"^\d{4}[-/.年년] ?\d\d?[-/.月월] ?\d|^\d\d?[-/]\d\d?[-/]\d\d|^\d\d?\. ?\d\d?\. ?\d{4}|^\d\d\.\d\d\.\d\d\b"
    r"|[^\W\d]{3}.*(?:19|20)\d\d(?:\D|$)|^\d\d?\W*[^\W\d]{3,}\W*\d\d\b|^\d{4}\W+[^\W\d]{3}"
)
_CLOCK = r"[T :_]\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_DURATION = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"
_LANGUAGES = "cs da de el es fi fr hu id it nb nl pl pt ro ru sv tr uk"  # their month names do not conflict
_SCHEMA = {"text": pl.String, "day": pl.Date, "month": pl.Date, "half": pl.Int64, "offset": pl.Int64, "zone": pl.String}


def parse_iso_dates(text: pl.Series) -> pl.Series | None:
    """Parse a column that is ISO 8601 throughout, or return None."""
    column = text.to_arrow(compat_level=pl.CompatLevel.oldest())
    for dtype in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            column[:50].cast(dtype)  # a cast fails only after it has tried every cell
            return pl.Series(text.name, column.cast(dtype).cast(pa.timestamp("us") if hasattr(dtype, "tz") else dtype))
    return None


def parse_durations(cells: pl.Series, sample: pl.Series) -> pl.Series | None:
    """Parse times of day and durations such as "5 days 20:52:11", or return None if `sample` holds other text."""
    if sample.is_empty() or not sample.str.contains(_DURATION).all():
        return None
    parts = cells.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64)
    seconds = ((pl.nth(0).fill_null(0) * 24 + pl.nth(1)) * 60 + pl.nth(2)) * 60 + pl.nth(3).fill_null(0)
    return parts.select((seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))).to_series()


def split_dates(cells: pl.Series) -> pl.DataFrame:
    """Each cell's date when read `day` first and `month` first, or null; and the parts that `add_times` needs."""
    cells = cells.str.replace(r"^(\S{8,11})[ -](\d\d?)\.(\d\d)\.(\d\d)", "$1 $2:$3:$4")  # Oracle's and Db2's times
    day_texts = cells.str.replace(_CLOCK, " 01:00 ")
    days = pl.DataFrame(
        [row for text in day_texts.drop_nulls().unique() if (row := _parse_day(text))], _SCHEMA, orient="row"
    )
    frame = pl.DataFrame({"text": day_texts, "clock": cells.str.extract(_CLOCK, 0)})
    return frame.join(days, on="text", how="left", maintain_order="left")


def add_times(split: pl.DataFrame, order: str) -> pl.Series:
    """The dates of column `order` with their times of day, in UTC where the text names a zone."""
    if not split["clock"].count():
        return split[order]
    fields = pl.col("clock").str.slice(1).str.replace(",", ".", literal=True).str.split_exact(":", 2).struct
    hour, minute, second = (fields[index].cast(pl.Float64).fill_null(0) for index in range(3))
    seconds = (pl.coalesce(hour % 12 + pl.col("half"), hour) * 60 + minute) * 60 + second - pl.col("offset")
    time = pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))
    is_valid = (hour <= 24) & (minute < 60) & (second < 61)
    moments = split.select(pl.when(is_valid).then(pl.col(order).cast(pl.Datetime("us")) + time)).to_series()
    for zone in split["zone"].drop_nulls().unique():
        local = moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        moments = local.cast(pl.Int64).cast(moments.dtype).zip_with(split["zone"].eq_missing(zone), moments)
    return moments


def _parse_day(text: str) -> tuple[object, ...] | None:
    """A row of `_SCHEMA` for a cell whose time of day was replaced by 01:00."""
    if not re.search(DATE_PATTERN, text):
        return None
    zone = re.search(r"\[?\b([A-Z][a-z]*[A-Z]?/[A-Z][\w/+-]+)\]?$", text)
    bare = re.sub(r"\(.*\)$|\b(?:GMT|UTC)(?=[-+])|\b(?:de|г)\b\.?", "", text[: zone.start()] if zone else text)
    bare = re.sub(r"[日일]", " ", re.sub(r"[年月년월] ?|(?<=\d)\. (?=\d\d?\.|\d{4})", "-", bare))
    bare = re.sub(r"^([^:]*\d) ([A-Z]{3,4})$", r"\1 01:00 \2", bare)  # dateutil takes a zone only after a time
    bare = re.sub(r"(?<![^\W\d])[^\W\d]{3,}\.?", _translate_month, bare)
    # dateutil would read the last number of 2026-01-31-0001 as a time, and complete a date without its month.
    field_count = len(re.findall(r"\d+", re.sub(r"01:00.*?(?= \d{4}$|$)", "", bare)))
    numeric = re.match(r"(\d\d?)\W+(\d\d?)\W+\d", bare)
    try:
        moment = parser.parse(bare, default=datetime(1, 1, 1), dayfirst=bool(numeric), tzinfos=_get_offset)
        zone_key = zone and not moment.tzinfo and zoneinfo.ZoneInfo(zone[1]).key
        offset = int((moment.utcoffset() or timedelta()).total_seconds())
    except ValueError, OverflowError, KeyError:
        return None
    year = moment.year
    if year == 1 or not (field_count == 3 or (field_count < 3 and moment.ctime()[4:7].lower() in bare.lower())):
        return None
    if str(year) not in bare:
        year = 1970 + (year - 1970) % 100  # dateutil's century would change with today's date
    days = [moment.replace(year=year).date()] * 2
    if numeric:
        first, second = map(int, numeric.groups())
        days = [_build_date(year, second, first), _build_date(year, first, second)]
    half = moment.hour - 1 if re.search(r"(?i)01:00\s*[ap]\.?m\b", bare) else None
    return text, *days, half, offset, zone_key or None


def _build_date(year: int, month: int, day: int) -> object:
    with suppress(ValueError):
        return datetime(year, month, day).date()
    return None


def _translate_month(match: re.Match[str]) -> str:
    word, english = match[0].rstrip("."), parser.DEFAULTPARSER.info
    if english.month(word) or english.weekday(word) is not None or word in ("UTC", "GMT"):
        return word
    month = _list_month_names().get(word.casefold())
    return english.MONTHS[month - 1][0] if month else word


@cache
def _list_month_names() -> dict[str, int]:
    return {
        name.casefold().rstrip("."): month
        for language in _LANGUAGES.split()
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for month, name in babel.Locale(language).months[context][width].items()
    }


def _get_offset(abbreviation: str | None, offset: int | None) -> int | None:
    return offset if offset is not None or abbreviation is None else _list_zone_offsets()[abbreviation]


@cache
def _list_zone_offsets() -> dict[str | None, int]:
    """Each abbreviation's UTC offset in seconds, or 0 if under two thirds of its zones agree, as for IST."""
    counts = defaultdict[str | None, Counter[int]](Counter)
    for zone in map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()):
        for moment in (datetime(2025, month, 1, tzinfo=zone) for month in (1, 7)):
            counts[moment.tzname()][int((moment.utcoffset() or timedelta()).total_seconds())] += 1
    modes = {name: offsets.most_common(1)[0] for name, offsets in counts.items()}
    return {name: offset * (count > counts[name].total() * 2 / 3) for name, (offset, count) in modes.items()}
