"""Features as exact numbers, for the methods that are defined on them: linear models, matching and balance."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np

from whylift.arrays import Floats, Integers, Mask
from whylift.data.table import Table
from whylift.data.units import Units
from whylift.errors import InputError, quoted
from whylift.parallel import each

MOST_LEVELS, MOST_COLUMNS = 200, 600


@dataclass(frozen=True)
class Column:
    feature: str
    detail: str  # a level, "blank", or empty for a number
    mean: float
    spread: float
    binary: bool
    implied: bool = False  # by the other levels of its category

    @property
    def label(self) -> str:
        return f"{self.feature}: {self.detail}" if self.detail else self.feature


@dataclass(frozen=True)
class Columns:
    """Standardised. A blank number counts as the mean, beside a marker. Columns that never vary are left out."""

    about: list[Column]
    values: Floats  # (columns, rows)

    def __len__(self) -> int:
        return len(self.about)

    def where(self, chosen: Sequence[bool] | Mask) -> Floats:
        return self.values if all(chosen) else self.values[np.asarray(chosen, bool)]

    @property
    def independent(self) -> Floats:
        return self.where([not column.implied for column in self.about])

    @property
    def squares(self) -> Floats:
        """Of the numbers, tamed so that a long tail does not rule them."""
        return (self.where([not column.binary for column in self.about]).clip(-3, 3) ** 2 - 1) / np.sqrt(2)

    def take(self, rows: Integers) -> Columns:
        return Columns(self.about, self.values.take(rows, axis=1))

    def hide_rare_labels(self, units: Units) -> Columns:
        """Replace each label that few `units` hold by a number. Its column stays, to be adjusted for."""
        counters: defaultdict[str, count[int]] = defaultdict(lambda: count(1))

        def hide_label(column: Column, values: Floats) -> Column:
            if column.detail in ("", "blank") or not units.is_rare(values > 0):
                return column
            return replace(column, detail=f"rare level {next(counters[column.feature])}")

        return Columns([*map(hide_label, self.about, self.values)], self.values)


def exact_columns(table: Table, names: Sequence[str], categorical: Collection[str], kept: Mask) -> Columns:
    """Its labels include rare ones, so call `Columns.hide_rare_labels` before any is shown."""
    rows = slice(None) if kept.all() else np.flatnonzero(kept)

    def read(name: str) -> list[tuple[str, str, Floats, bool]]:
        numbers = None if name in categorical else table.infer(name)[1]
        if numbers is not None:
            numbers = np.ascontiguousarray(numbers[rows], np.float64)
            if np.isfinite(numbers).all():
                return [(name, "", numbers, False)]
            if np.isinf(numbers).any():
                row = np.flatnonzero(kept)[np.isinf(numbers).argmax()]
                raise InputError(
                    f"The feature {quoted(name)} is infinite in row {row + 1}. Correct it or leave it blank."
                )
            blank = np.isnan(numbers)
            filled = np.where(blank, 0 if blank.all() else numbers[~blank].mean(), numbers)
            return [(name, "", filled, False), (name, "blank", blank, False)]
        labels = table.labels(name)
        codes, keys, spelled = labels.codes[rows], [*labels.keys, ""], [*labels.names, "blank"]
        levels = sorted(np.flatnonzero(np.bincount(codes + 1)) - 1, key=lambda code: keys[code])
        if len(levels) > MOST_LEVELS:
            raise InputError(
                f"The feature {quoted(name)} has {len(levels):,} levels, and this method takes {MOST_LEVELS}. If it is "
                "an id, remove it from --features. Otherwise group its levels, or in a match, move it to --exact."
            )
        markers = [(name, spelled[code], codes == code, at == 0) for at, code in enumerate(levels)]
        return markers[1:] if len(markers) <= 2 else markers

    found = list(chain.from_iterable(each(read, names)))
    if len(found) > MOST_COLUMNS:
        raise InputError(
            f"The features make {len(found):,} columns with their levels, and this method takes {MOST_COLUMNS}. "
            "Name fewer, or use average_effect with its default method."
        )
    values = np.empty((len(found), int(kept.sum())))

    def standardise(at: int) -> Column | None:
        (name, detail, raw, implied), out = found[at], values[at]
        low, high = raw.min(), raw.max()
        if low == high or (not detail and high - low <= 1e-12 * abs(high)):
            return None
        np.subtract(raw, mean := float(raw.mean()), out=out)
        out /= (spread := float(np.sqrt(out @ out / len(out))))
        binary = all(((part == low) | (part == high)).all() for part in (raw[:100], raw))
        return Column(name, detail, mean, spread, binary, implied)

    about = each(standardise, range(len(found)))
    varying = [at for at, column in enumerate(about) if column]
    return Columns([column for column in about if column], values if len(varying) == len(about) else values[varying])
