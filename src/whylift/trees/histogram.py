"""Sums of row statistics by feature and bin, over one block of rows.

Statistics come in lanes of four, and the first is 1 for every row. They lie on a binary grid, so
their sums are exact: any order of rows, split into any blocks, gives the same histogram.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from whylift.arrays import Array, Floats, Integers
from whylift.trees.compiling import helper, integer, kernel, reads, writes

LANES = 4
GRID = 2.0**22  # sums stay exact up to 2**31, so statistics should be of order one
_RUN_CELLS = 2048


def on_grid(*columns: Floats) -> Array:
    """Row statistics for the engine: a count, then these columns, padded to whole lanes."""
    statistics = np.zeros((len(columns[0]), -(-(len(columns) + 1) // LANES) * LANES), np.float32)
    statistics[:, 0] = 1
    for lane, column in enumerate(columns, start=1):
        statistics[:, lane] = np.rint(column * GRID) / GRID
    return statistics


def empty_histograms(count: int, bins: int, width: int) -> Floats:
    """Uninitialised histograms that start on a cache line, so that no bin straddles two."""
    memory = np.empty(count * bins * width + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + count * bins * width].reshape(count, bins, width)


def _add_lanes_typed(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array.flat[at : at + 4] += lanes` as one vector instruction, which Numba does not emit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        addend = ir.Constant(vector, None)
        for lane in range(LANES):
            value = builder.fpext(builder.extract_value(arguments[2], lane), ir.DoubleType())
            addend = builder.insert_element(addend, value, ir.IntType(32)(lane))
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), addend), pointer, align=8)

    return types.void(array, types.int64, lanes), generate


_add_lanes = intrinsic(_add_lanes_typed)


@helper
def _sum_rows(
    codes: Array, statistics: Array, rows: Integers, columns: Integers, offsets: Integers, out: Floats
) -> None:
    """A run of rows first finds all its cells, so that no addition waits for a load."""
    width, length = statistics.shape[1], max(1, _RUN_CELLS // max(1, len(columns)))
    cells = np.empty((length, len(columns)), np.uint32)
    for start in range(0, len(rows), length):
        run = rows[start : start + length]
        for place, row in enumerate(run):
            for at in range(len(columns)):
                cells[place, at] = offsets[at] + codes[row, columns[at]]
        for first in range(0, width, LANES):
            lane = np.uint64(first)
            a, b, c = lane + np.uint64(1), lane + np.uint64(2), lane + np.uint64(3)
            for place, row in enumerate(run):
                lanes = (statistics[row, lane], statistics[row, a], statistics[row, b], statistics[row, c])
                if lanes[0] or lanes[1] or lanes[2] or lanes[3]:  # another arm's lanes are zero
                    for at in range(len(columns)):
                        _add_lanes(out, np.int64(cells[place, at]) * width + first, lanes)


@helper
def _partition(codes: Array, feature: int, goes_right: Array, rows: Integers, spare: Integers) -> int:
    """Move the left child's rows to the front, keeping their order. Has no branch to mispredict."""
    left = right = np.uint64(0)
    for row in rows:
        code = codes[row, np.uint64(feature)]
        side = (goes_right[np.uint8(code >> 6)] >> np.uint64(code & 63)) & np.uint64(1)
        rows[left] = row
        spare[right] = row
        right += side
        left += np.uint64(1) - side
    for moved in range(right):
        rows[left + np.uint64(moved)] = spare[moved]
    return int(left)


_BLOCK = (
    reads("uint8", 2),
    reads("float32", 2),
    reads("uint32"),
    reads("uint32"),
    writes("uint32", 2),
    writes("int64", 2),
)


@kernel(*_BLOCK, writes("float64", 3))
def sum_root(
    codes: Array, statistics: Array, columns: Integers, offsets: Integers, order: Integers, spans: Integers, out: Floats
) -> None:
    for row in range(len(codes)):
        order[0, row] = row
    spans[0, 0], spans[0, 1] = 0, len(codes)
    out.fill(0.0)
    _sum_rows(codes, statistics, order[0], columns, offsets, out[0])


@kernel(
    *_BLOCK,
    *(reads("int32"), reads("int32"), reads("uint64", 2), reads("float64", 2), integer, integer, integer),
    writes("float64", 3),
)
def sum_smaller_children(
    codes: Array,
    statistics: Array,
    columns: Integers,
    offsets: Integers,
    order: Integers,
    spans: Integers,
    feature: Integers,
    child: Integers,
    goes_right: Array,
    totals: Floats,
    first: int,
    stop: int,
    born: int,
    out: Floats,
) -> None:
    """Send the rows of nodes `first` to `stop` down their splits, and sum each smaller child from node `born` on."""
    for node in range(first, stop):
        left = child[node]
        if left == node:
            continue
        begin, end = spans[node, 0], spans[node, 1]
        middle = begin + _partition(codes, feature[node], goes_right[node], order[0, begin:end], order[1])
        spans[left, 0], spans[left, 1] = begin, middle
        spans[left + 1, 0], spans[left + 1, 1] = middle, end
        smaller = left + (totals[left + 1, 0] < totals[left, 0])
        histogram = out[(left - born) // 2]
        histogram.fill(0.0)
        _sum_rows(codes, statistics, order[0, spans[smaller, 0] : spans[smaller, 1]], columns, offsets, histogram)
