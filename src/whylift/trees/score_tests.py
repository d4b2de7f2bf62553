"""Whether the residuals along one feature call for a curve or a step, from its histogram."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import chdtri

from whylift.arrays import Floats, Integers
from whylift.trees.compiling import helper, integer, kernel, reads, writes
from whylift.trees.criteria import COUNT, GRADIENT, HESSIAN, SQUARES

HINT = 0.7  # the surprise of a curve that may hide a step
_LEAST_ROWS = 20  # on each side of a step
_SHOULDER = 4  # bins that give the level on each side of it


@dataclass(frozen=True)
class Step:
    code: int  # it lies in this bin or the next
    z_squared: float
    gain: float
    middle: float  # the residual halfway up
    rises: bool


@dataclass(frozen=True)
class Curves:
    """For each feature."""

    shapes: Integers  # how many are worth their cost
    gain: Floats  # the fall in loss from the first ten, to compare with a step's
    surprise: Floats  # above 1 when some number of shapes is beyond chance


def best_curves(shapes: Floats, counts: Integers, offsets: Integers, histogram: Floats, false_alarm: float) -> Curves:
    """`shapes` is (curves, all features' bins), of which each feature has its count."""
    places = np.arange(len(shapes))
    chi_squares, gains = np.zeros((2, len(counts), len(shapes)))
    _explain_each(shapes, counts, offsets, histogram, SQUARES, chi_squares)
    surprise = (chi_squares / _critical_values(len(shapes), false_alarm / 3)).max(axis=1)
    _explain_each(shapes, np.minimum(counts, 10) * (surprise > HINT), offsets, histogram, HESSIAN, gains)
    return Curves(np.argmax(chi_squares - 2 * places, axis=1) + 4, gains.max(axis=1), surprise)


@cache
def _critical_values(count: int, false_alarm: float) -> Floats:
    return chdtri(np.arange(1, count + 1), false_alarm)


@helper
def _explain(shapes: Floats, count: int, first: int, histogram: Floats, lane: int, out: Floats) -> None:
    """What the first shape explains, the first two, and so on, with this lane as each bin's variance.

    A Cholesky factor and a forward solve in one: NumPy's overhead for so small a matrix would be most of a fit.
    """
    bins = len(histogram)
    root, whitened, weighted, total = np.empty((count, count)), np.empty(count), np.empty(bins), 0.0
    for shape in range(count):
        pull, own = 0.0, shapes[shape, first:]
        for code in range(bins):
            weighted[code] = own[code] * histogram[code, lane]
            pull += own[code] * histogram[code, GRADIENT]
        for other in range(shape + 1):
            cell, own = 0.0, shapes[other, first:]
            for code in range(bins):
                cell += weighted[code] * own[code]
            floor = 1e-6 * cell + 1e-12
            for earlier in range(other):
                cell -= root[shape, earlier] * root[other, earlier]
            if other < shape:
                root[shape, other] = cell / root[other, other]
                pull -= root[shape, other] * whitened[other]
            else:
                root[shape, shape] = np.sqrt(max(cell, 0.0) + floor)
        whitened[shape] = pull / root[shape, shape]
        total += whitened[shape] ** 2
        out[shape] = total


@kernel(
    *(reads("float64", 2), reads("int64"), reads("uint32"), reads("float64", 2), integer, writes("float64", 2)),
    fastmath={"reassoc"},
)
def _explain_each(
    shapes: Floats, counts: Integers, offsets: Integers, histogram: Floats, lane: int, out: Floats
) -> None:
    for feature in range(len(counts)):
        first = offsets[feature]
        _explain(shapes, counts[feature], first, histogram[first : offsets[feature + 1]], lane, out[feature])


def best_step(histogram: Floats, centres: Floats) -> Step:
    """The clearest step, given that a line is fitted already."""
    known = histogram[1:]
    whole, below = known.sum(axis=0), known.cumsum(axis=0)[:-1]
    above, hessian = whole - below, whole[HESSIAN] + 1e-12
    line = centres[1:] - centres[1:] @ known[:, HESSIAN] / hessian
    leaning = (line * known[:, HESSIAN]).cumsum()[:-1]
    information = below[:, HESSIAN] * above[:, HESSIAN] / hessian - leaning**2 / (line**2 @ known[:, HESSIAN] + 1e-12)
    pull = above[:, GRADIENT] - above[:, HESSIAN] * whole[GRADIENT] / hessian
    noise = np.maximum(*(side[:, SQUARES] / (side[:, HESSIAN] + 1e-12) for side in (below, above)))
    usable = (np.minimum(below[:, COUNT], above[:, COUNT]) >= _LEAST_ROWS) & (information > 1e-6 * hessian)
    z_squared = np.where(usable, pull**2 / (np.abs(information * noise) + 1e-12), 0)
    cut = int(z_squared.argmax())
    shoulders = (known[max(0, cut - _SHOULDER) : cut + 1].sum(axis=0), known[cut + 1 : cut + 2 + _SHOULDER].sum(axis=0))
    middle = np.mean([side[GRADIENT] / (side[HESSIAN] + 1e-12) for side in shoulders])
    return Step(
        cut + 1,
        float(z_squared[cut]),
        float(pull[cut] ** 2 / (abs(information[cut]) + 1e-12)),
        float(middle),
        bool(pull[cut] > 0),
    )
