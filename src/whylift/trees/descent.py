"""How rows find their leaves, and the sums that follow from that."""

import numpy as np

from whylift.arrays import Array, Floats, Integers, Mask
from whylift.trees.bins import CODES
from whylift.trees.compiling import helper, kernel, reads, writes

_RUN = 512  # rows that descend together
_MOST_SWEPT = 255  # nodes, so that a byte can number them
_TREE = (reads("int32"), reads("int32"), reads("uint64", 2))


@helper
def _descend(
    feature: Integers, child: Integers, goes_right: Array, codes: Array, leaves: Integers, moving: Integers
) -> None:
    """A level at a time for all rows: their loads overlap, and no branch depends on the data."""
    for row in range(len(codes)):
        leaves[row] = 0
        moving[row] = row
    count = len(codes) if child[0] else 0
    while count:
        still = np.uint64(0)
        for position in range(count):
            row = moving[position]
            node = leaves[row]
            code = codes[row, np.uint32(feature[node])]
            side = (goes_right[node, np.uint8(code >> 6)] >> np.uint64(code & 63)) & np.uint64(1)
            reached = np.uint32(np.uint32(child[node]) + side)
            leaves[row] = reached
            moving[still] = row
            still += np.uint64(np.uint32(child[reached]) != reached)
        count = int(still)


@helper
def _as_ranges(child: Integers, goes_right: Array, ranges: Array) -> bool:
    """Whether each split sends one range of codes right, perhaps round to the blank. Fills its start and size."""
    for node in range(len(child)):
        if child[node] == node:
            continue
        before, starts, size = goes_right[node, 3] >> np.uint64(63), 0, 0
        for code in range(CODES):
            side = (goes_right[node, code >> 6] >> np.uint64(code & 63)) & np.uint64(1)
            if side > before:
                ranges[node, 0], starts = code, starts + 1
            before, size = side, size + int(side > 0)
        ranges[node, 1] = size
        if starts != 1:
            return False
    return True


@helper
def _sweep(
    feature: Integers, child: Integers, ranges: Array, codes: Array, columns: Array, copied: Mask, leaves: Integers
) -> None:
    """A split at a time for all rows. On bytes, a vector instruction moves so many that small trees are quicker so.

    `columns` keeps the `copied` features of these rows, and its last is for their places.
    """
    places = columns[-1]
    places.fill(0)
    for node in range(len(child)):
        if child[node] == node:
            continue
        own = np.uint32(feature[node])
        column = columns[own]
        if not copied[own]:
            copied[own] = True
            for row in range(len(codes)):
                column[row] = codes[row, own]
        here, left, start, size = np.uint8(node), np.uint8(child[node]), ranges[node, 0], ranges[node, 1]
        for row in range(len(codes)):
            reached = np.uint8(left + (np.uint8(column[row] - start) < size))
            places[row] = reached if places[row] == here else places[row]
    for row in range(len(codes)):
        leaves[row] = places[row]


@helper
def _plan(child: Integers, goes_right: Array, starts: Integers, rows: int) -> tuple[Mask, Array]:
    """Which trees to sweep, and their ranges."""
    swept, ranges = np.empty(len(starts) - 1, np.bool_), np.empty((starts[-1], 2), np.uint8)
    for tree in range(len(swept)):
        root, end = starts[tree], starts[tree + 1]
        small = end - root <= min(_MOST_SWEPT, rows // 8)  # few rows cannot repay finding the ranges
        swept[tree] = small and _as_ranges(child[root:end], goes_right[root:end], ranges[root:end])
    return swept, ranges


@kernel(*_TREE, reads("int64"), reads("float64", 2), reads("uint8", 2), writes("float64", 2))
def add_leaves(
    feature: Integers, child: Integers, goes_right: Array, starts: Integers, values: Floats, codes: Array, out: Floats
) -> None:
    leaves, moving = np.empty(_RUN, np.uint32), np.empty(_RUN, np.uint32)
    columns, copied = np.empty((codes.shape[1] + 1, _RUN), np.uint8), np.empty(codes.shape[1], np.bool_)
    swept, ranges = _plan(child, goes_right, starts, len(codes))
    for first in range(0, len(codes), _RUN):
        run, sums = codes[first : first + _RUN], out[first : first + _RUN]
        copied.fill(False)
        for tree in range(len(starts) - 1):
            root = starts[tree]
            if swept[tree]:
                _sweep(feature[root:], child[root : starts[tree + 1]], ranges[root:], run, columns, copied, leaves)
            else:
                _descend(feature[root:], child[root:], goes_right[root:], run, leaves, moving)
            table = values[root:]
            for output in range(values.shape[1]):
                for row in range(len(run)):
                    sums[row, output] += table[leaves[row], output]


@kernel(*_TREE, reads("int64"), reads("uint8", 2), reads("float32", 2), writes("uint32"), writes("float64", 2))
def sum_nodes(
    feature: Integers,
    child: Integers,
    goes_right: Array,
    starts: Integers,
    codes: Array,
    statistics: Array,
    leaves: Integers,
    totals: Floats,
) -> None:
    """Of one tree."""
    moving, (swept, ranges) = np.empty(_RUN, np.uint32), _plan(child, goes_right, starts, len(codes))
    columns, copied = np.empty((codes.shape[1] + 1, _RUN), np.uint8), np.empty(codes.shape[1], np.bool_)
    for first in range(0, len(codes), _RUN):
        copied.fill(False)
        if swept[0]:
            _sweep(feature, child, ranges, codes[first : first + _RUN], columns, copied, leaves[first:])
        else:
            _descend(feature, child, goes_right, codes[first : first + _RUN], leaves[first:], moving)
    for row in range(len(codes)):
        for lane in range(totals.shape[1]):
            totals[leaves[row], lane] += statistics[row, lane]
    for node in range(len(child) - 1, -1, -1):
        if child[node] != node:
            for lane in range(totals.shape[1]):
                totals[node, lane] = totals[child[node], lane] + totals[child[node] + 1, lane]
