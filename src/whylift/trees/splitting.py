"""The best split of each open node, from histograms alone."""

import numpy as np

from whylift.arrays import Array, Floats, Integers, Mask
from whylift.trees.bins import BLANK, CODES
from whylift.trees.compiling import helper, integer, kernel, reads, real, writes
from whylift.trees.criteria import CRITERION

# Halving k levels of pure noise at their best point gains about 2k/pi times a blind split.
_CHANCE_GAIN_PER_LEVEL = 2 / np.pi


@helper
def _filled_bins(histogram: Floats, first: int, order: Integers) -> int:
    filled = 0
    for code in range(first, len(histogram)):
        order[np.uint64(filled)] = code
        filled += histogram[np.uint64(code), 0] > 0
    return filled


@helper
def _sort_bins(order: Integers, values: Floats, filled: int) -> None:
    """Insertion sort: short lists, and far less to compile than `argsort`."""
    for position in range(1, filled):
        code, value, at = order[position], values[order[position]], position
        while at > 0 and values[order[at - 1]] > value:
            order[at] = order[at - 1]
            at -= 1
        order[at] = code


@helper
def _accumulate(histogram: Floats, order: Integers, cuts: int, total: Floats, sides: Floats) -> None:
    """Totals left of each cut along `order`, then those right of each."""
    for lane in range(histogram.shape[1]):
        left, whole = 0.0, total[lane]
        for cut in range(cuts):
            left += histogram[order[cut], lane]
            sides[cut, lane] = left
            sides[np.uint64(cuts + cut), lane] = whole - left


@helper
def _cut_nearest(sides: Floats, cuts: int, rows: float) -> int:
    cut = 0
    while cut + 1 < cuts and abs(sides[cut + 1, 0] - rows) < abs(sides[cut, 0] - rows):
        cut += 1
    return cut


@helper
def _mark_right(order: Integers, filled: int, cut: int, categorical: bool, right_is_larger: bool, bits: Array) -> None:
    """One bit per code. Codes that this node never saw follow the blanks, and those the larger side."""
    blank_right = right_is_larger
    for position in range(filled):
        if order[position] == BLANK:
            blank_right = position > cut
    side = np.empty(CODES, np.bool_)
    if categorical:
        side.fill(blank_right)
        for position in range(filled):
            side[order[position]] = position > cut
    else:
        before, after = np.int64(order[cut]), np.int64(order[cut + 1])
        last_left = CODES if after == BLANK else BLANK if before == BLANK else (before + after - 1) // 2
        for code in range(CODES):
            side[code] = code > last_left
        side[BLANK] = blank_right
    bits.fill(0)
    for code in range(CODES):
        bits[code >> 6] |= np.uint64(side[code]) << np.uint64(code & 63)


@kernel(
    reads("float64", 3),
    writes("int32"),
    reads("int32"),
    reads("float64", 2),
    integer,
    integer,
    integer,
    writes("float64", 3),
)
def subtract(
    parents: Floats, slot: Integers, child: Integers, totals: Floats, first: int, stop: int, born: int, children: Floats
) -> None:
    """Fill the second half of `children` with the larger ones, given their siblings in the first."""
    for node in range(first, stop):
        left = child[node]
        if left == node:
            continue
        right_is_smaller = totals[left + 1, 0] < totals[left, 0]
        smaller, larger = left + right_is_smaller, left + 1 - right_is_smaller
        slot[smaller] = (left - born) // 2
        slot[larger] = slot[smaller] + len(children) // 2
        whole, part, rest = (
            parents[slot[node]].reshape(-1),
            children[slot[smaller]].reshape(-1),
            children[slot[larger]].reshape(-1),
        )
        for cell in range(len(whole)):
            rest[cell] = whole[cell] - part[cell]


@kernel(
    *(reads("float64", 3), reads("int32"), reads("uint32"), reads("uint32"), reads("boolean")),
    *(CRITERION, reads("float64"), real, integer, real, real, real, reads("int64"), reads("float64")),
    *(writes("int32"), writes("int32"), writes("uint64", 2), writes("float64", 2), writes("float64")),
    *(integer, integer, integer),
    returns=integer,
)
def split_nodes(
    histograms: Floats,
    slot: Integers,
    columns: Integers,
    offsets: Integers,
    categorical: Mask,
    score: CRITERION,
    settings: Floats,
    noise: float,
    least_rows: int,
    least_share: float,
    least_gain: float,
    scouting_gain: float,
    scouted: Integers,
    scouted_share: Floats,
    feature: Integers,
    child: Integers,
    goes_right: Array,
    totals: Floats,
    gain: Floats,
    first: int,
    stop: int,
    nodes: int,
) -> int:
    """Split nodes `first` to `stop` where that gains. Returns what the number of `nodes` has become.

    A node with no split worth `scouting_gain` takes its `scouted` feature, cut at the `scouted_share`.
    """
    width = totals.shape[1]
    order = np.empty(CODES + 1, np.uint8)
    best_order = np.empty(CODES + 1, np.uint8)
    sides = np.empty((2 * CODES, width))
    scores, values = np.empty(2 * CODES), np.empty(2 * CODES)
    for node in range(first, stop):
        total = totals[node]
        if total[0] < 2 * least_rows or nodes + 2 > len(child):
            continue
        score(totals[node : node + 1], 1, settings, scores, values)
        own, fewest = scores[0], max(least_rows, least_share * total[0])
        best, best_cut, best_filled = least_gain + 1e-10 * abs(own), -1, 0
        for at, column in enumerate(columns):
            histogram = histograms[slot[node], offsets[at] : offsets[at + 1]]
            has_blanks = histogram[BLANK, 0] > 0 and not categorical[column]
            filled = _filled_bins(histogram, 0, order)
            cuts, bar = filled - 1, own
            if categorical[column]:
                score(histogram, len(histogram), settings, scores, values)
                _sort_bins(order, values, filled)
                bar += noise * _CHANCE_GAIN_PER_LEVEL * max(0, filled - 2)
            for blanks_last in range(1 + has_blanks):
                if blanks_last:
                    order[_filled_bins(histogram, 1, order)] = BLANK
                _accumulate(histogram, order, cuts, total, sides)
                score(sides, 2 * cuts, settings, scores, values)
                found = -1
                for cut in range(cuts):
                    other = np.uint64(cuts + cut)
                    gained = scores[cut] + scores[other] - bar
                    if gained > best and min(sides[cut, 0], sides[other, 0]) >= fewest:
                        best, found, gain[node] = gained, cut, gained
                if column == scouted[node] and best < scouting_gain and cuts > 0:
                    cut = _cut_nearest(sides, cuts, scouted_share[node] * total[0])
                    gained = scores[cut] + scores[cuts + cut] - bar
                    if gained > -np.inf and min(sides[cut, 0], sides[cuts + cut, 0]) >= fewest:
                        best, found, gain[node] = scouting_gain, cut, gained
                if found >= 0:
                    feature[node], best_cut, best_filled = column, found, filled
                    for position in range(filled):
                        best_order[position] = order[position]
                    for lane in range(width):
                        totals[nodes, lane] = sides[found, lane]
                        totals[nodes + 1, lane] = sides[cuts + found, lane]
        if best_cut >= 0:
            larger = totals[nodes + 1, 0] > totals[nodes, 0]
            _mark_right(best_order, best_filled, best_cut, categorical[feature[node]], larger, goes_right[node])
            child[node] = nodes
            nodes += 2
    return nodes
