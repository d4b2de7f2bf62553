"""The columns that a smooth term is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whylift.arrays import Array, Floats, Integers
from whylift.trees.bins import CODES, Binned
from whylift.trees.compiling import flag, kernel, reads, writes

_BY_COLUMN = ("feature", "slope", "limit", "table", "partner", "partner_table")
_RUN = 256  # rows that stay in cache while every term reads them


@dataclass(frozen=True)
class Terms:
    """Column k is `slope[k] * value + table[k, code]` of its feature, kept within `limit[k]` of zero.

    A product has no slope, and multiplies its table by its partner's.
    """

    feature: Integers
    slope: Array  # float32, as are the limits and tables
    limit: Array
    table: Array  # (columns, CODES)
    partner: Integers  # -1 for none
    partner_table: Array
    group: Integers  # columns of one group share a prior variance

    def __post_init__(self) -> None:
        # Kernels check no bounds, and these arrays may come from a file.
        lengths = {len(getattr(self, name)) for name in _BY_COLUMN}
        if len(lengths) > 1 or {self.table.shape[1], self.partner_table.shape[1]} != {CODES}:
            raise ValueError("the smooth term's arrays do not fit together")

    @classmethod
    def of(cls, feature: int, tables: Floats, slope: float = 0.0, limit: float = np.inf) -> Terms:
        """One group of columns on one feature."""
        padded = np.zeros((len(tables), CODES), np.float32)
        padded[:, : tables.shape[1]] = tables
        zeros, ones = np.zeros(len(tables), np.int64), np.ones(len(tables), np.float32)
        return cls(zeros + feature, ones * float(slope), ones * float(limit), padded, zeros - 1, 0 * padded, zeros)

    @classmethod
    def joined(cls, parts: Sequence[Terms]) -> Terms:
        parts = [part for part in parts if len(part)] or [cls.of(0, np.empty((0, CODES)))]
        firsts = np.cumsum([0, *(part.group.max(initial=-1) + 1 for part in parts)])
        return cls(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_COLUMN},
            group=np.concatenate([part.group + first for part, first in zip(parts, firsts, strict=False)]),
        )

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def has_steps(self) -> bool:
        return bool(((self.limit == 1) & (self.slope != 0)).any())

    def take(self, columns: Integers) -> Terms:
        group = np.unique(self.group[columns], return_inverse=True)[1]
        return Terms(**{name: getattr(self, name)[columns] for name in _BY_COLUMN}, group=group)

    def products(self, first: Integers, second: Integers) -> Terms:
        partners = {"partner": self.feature[second], "partner_table": self.table[second]}
        return replace(self.take(first), **partners, group=np.arange(len(first)))

    def largest_by_feature(self, scores: Floats, features: int) -> Floats:
        largest = np.zeros(features + 1)  # the last stands for "no partner"
        np.maximum.at(largest, self.feature, scores)
        np.maximum.at(largest, self.partner, scores)
        return largest[:-1]

    def columns(self, features: Binned, rows: Integers | None = None) -> Array:
        """For all or some rows, a column of ones, then the terms' columns, each as a row."""
        rows = np.arange(len(features), dtype=np.uint32) if rows is None else rows.astype(np.uint32)
        out = np.empty((len(self) + 1, len(rows)), np.float32)
        own = (self.feature, self.slope, self.limit, self.table)
        if not _fill_columns(features.codes, features.values, rows, *own, self.partner, self.partner_table, out):
            raise ValueError("the smooth term uses a feature that the rows lack")
        return out


@kernel(reads("float64"), reads("float32", 2), writes("float64"))
def add_weighted(coefficients: Floats, columns: Array, out: Floats) -> None:
    """`out += coefficients @ columns`, rounded the same wherever a row stands, which BLAS does not promise."""
    for term in range(len(columns)):
        column, coefficient = columns[term], coefficients[term]
        for row in range(len(out)):
            out[row] += coefficient * column[row]


@kernel(
    reads("uint8", 2),
    reads("int16", 2),
    reads("uint32"),
    reads("int64"),
    reads("float32"),
    reads("float32"),
    reads("float32", 2),
    reads("int64"),
    reads("float32", 2),
    writes("float32", 2),
    returns=flag,
)
def _fill_columns(
    codes: Array,
    values: Array,
    rows: Integers,
    feature: Integers,
    slope: Array,
    limit: Array,
    table: Array,
    partner: Integers,
    partner_table: Array,
    out: Array,
) -> bool:
    out[0].fill(1.0)
    for start in range(0, len(rows), _RUN):
        run = rows[start : start + _RUN]
        for term in range(len(feature)):
            column, own, lookup, factor = out[term + 1, start:], np.uint64(feature[term]), table[term], slope[term]
            if own >= (values.shape[1] if factor else codes.shape[1]) or partner[term] >= codes.shape[1]:
                return False
            if factor:
                most = limit[term]
                for at in range(len(run)):
                    line = lookup[codes[run[at], own]] + factor * np.float32(values[run[at], own])
                    column[at] = min(max(line, -most), most)
            elif partner[term] >= 0:
                other, other_lookup = np.uint64(partner[term]), partner_table[term]
                for at in range(len(run)):
                    column[at] = lookup[codes[run[at], own]] * other_lookup[codes[run[at], other]]
            else:
                for at in range(len(run)):
                    column[at] = lookup[codes[run[at], own]]
    return True
