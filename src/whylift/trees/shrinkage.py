"""Ridge penalties that the data choose for themselves (empirical Bayes), from totals alone."""

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.trees.compiling import helper, kernel, reads, writes

_ITERATIONS = 9
_NEGLIGIBLE = 0.02  # degrees of freedom below which a group is dropped


def shrunk_coefficients(
    gram: Floats, moments: Floats, group: Integers, strictness: float, doubt: Floats
) -> tuple[Floats, Floats]:
    """Posterior means and squared z-scores, with each group's prior variance by MacKay's (1992) fixed point.

    `gram` and `moments` are in units of the noise, and their first column is an unpenalised constant.
    A lone column stays only if its squared z-score exceeds `strictness` times its `doubt`.
    """
    means = gram[0, 1:] / gram[0, 0]
    centred, pull = gram[1:, 1:] - np.outer(means, gram[0, 1:]), moments[1:] - means * moments[0]
    sizes = np.bincount(group)
    toll = np.where(sizes == 1, strictness, min(strictness, 1.5)) * np.bincount(group, doubt) / sizes
    # Columns are summed in single precision, so a penalty below its error could not steady the inverse.
    floor = 1e-6 * np.diag(gram)[1:] + 1e-9
    slopes, z_squared = np.zeros((2, len(group)))
    _settle(centred, pull, group, toll, floor, slopes, z_squared)
    return np.concatenate([[moments[0] / gram[0, 0] - means @ slopes], slopes]), z_squared / doubt


@helper
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@helper
def _invert_root(gram: Floats, live: Integers, penalty: Floats, root: Floats, inverse: Floats) -> None:
    """Leaves U in `inverse`, upper triangular, with UU' the inverse of the live columns' penalised Gram matrix."""
    for row in range(len(live)):
        for column in range(row + 1):
            cell = gram[live[row], live[column]] - _dot(root[row, :column], root[column, :column])
            root[row, column] = cell / root[column, column] if column < row else np.sqrt(max(cell, 0.0) + penalty[row])
        inverse[row, row] = 1 / root[row, row]
        for column in range(row):
            inverse[column, row] = -_dot(root[row, column:row], inverse[column, column:row]) * inverse[row, row]


@kernel(
    *(reads("float64", 2), reads("float64"), reads("int64"), reads("float64"), reads("float64")),
    *(writes("float64"), writes("float64")),
    fastmath={"reassoc"},
)
def _settle(
    gram: Floats, pull: Floats, group: Integers, toll: Floats, floor: Floats, slopes: Floats, z_squared: Floats
) -> None:
    """A kernel, as on small tables NumPy's overhead would be most of it, and would hold up the other threads."""
    count = len(group)
    root, inverse, live = np.empty((count, count)), np.empty((count, count)), np.empty(count, np.int64)
    penalty, whitened = np.empty(count), np.empty(count)
    variance, freedom, size = np.ones(len(toll)), np.empty(len(toll)), np.empty(len(toll))
    for _ in range(_ITERATIONS):
        used = 0
        for term in range(count):
            slopes[term] = z_squared[term] = 0.0
            if variance[group[term]] > 0:
                live[used], penalty[used], whitened[used] = term, max(1 / variance[group[term]], floor[term]), 0.0
                used += 1
        _invert_root(gram, live[:used], penalty, root, inverse)
        for at in range(used):
            for later in range(at, used):
                whitened[later] += inverse[at, later] * pull[live[at]]
        freedom.fill(0.0)
        size.fill(0.0)
        for at, term in enumerate(live[:used]):
            own = inverse[at, at:used]
            slopes[term], doubt = _dot(own, whitened[at:used]), _dot(own, own)
            z_squared[term] = slopes[term] ** 2 / doubt
            freedom[group[term]] += 1 - penalty[at] * doubt
            size[group[term]] += slopes[term] ** 2
        for at in range(len(toll)):
            variance[at] = size[at] / (toll[at] * freedom[at]) if freedom[at] > _NEGLIGIBLE and size[at] > 1e-30 else 0
    for term in range(count):
        slopes[term] *= variance[group[term]] > 0


def shrunk_levels(gradient: Floats, hessian: Floats, noise: float) -> Floats:
    """A random effect for each level of a category; zeros unless the levels clearly differ."""
    seen = hessian > 0
    levels, total = np.count_nonzero(seen), hessian.sum()
    if levels < 2:
        return np.zeros_like(gradient)
    gradient = gradient - hessian * gradient.sum() / total
    # Weighting levels by their size keeps rare ones, whose means are far from normal, from deciding.
    excess = gradient @ gradient - noise * (total - hessian @ hessian / total)
    if excess < 2.5 * noise * np.sqrt(2 * hessian @ hessian):
        chi_square = (gradient[seen] ** 2 / hessian[seen]).sum() / noise
        if chi_square - levels < 5 * np.sqrt(2 * levels):
            return np.zeros_like(gradient)
    variance = ((gradient[seen] ** 2 / hessian[seen]).sum() - noise * (levels - 1)) / total
    variance = max(variance, excess / (hessian @ hessian), 1e-12)
    return gradient / (hessian + noise / variance)
