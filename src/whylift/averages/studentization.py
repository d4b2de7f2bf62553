"""The scale of errors that were divided by their own estimated noise, for inference on a few treated units."""

import numpy as np

from whylift.arrays import Floats

_SCALE_ITERATIONS = 50


def fit_t_scale(ratios: Floats, degrees_of_freedom: float) -> Floats:
    """The maximum-likelihood scale of a zero-mean t distribution, along the first axis of `ratios`."""
    squares = ratios**2
    variance = np.median(squares, axis=0) + 1e-3 * squares.mean(axis=0) + 1e-300
    for _ in range(_SCALE_ITERATIONS):
        weight = 1 / (degrees_of_freedom + squares / variance)
        variance = (weight * squares).sum(axis=0) / weight.sum(axis=0) + 1e-300
    return np.sqrt(variance)


def compute_scale_freedom(control_count: int, degrees_of_freedom: float) -> float:
    """The degrees of freedom of `fit_t_scale` on this many controls, from its Fisher information."""
    return control_count * degrees_of_freedom / (degrees_of_freedom + 3)


def estimate_noise_freedom(residuals: Floats) -> float:
    """The degrees of freedom in the norm of one row of (units, periods) `residuals`, allowing for serial correlation.

    Satterthwaite's value is the inverse of the mean squared cosine between independent rows.
    """
    norms = np.linalg.norm(residuals, axis=1)
    directions = residuals[norms > 0] / norms[norms > 0, None]
    row_count, period_count = directions.shape
    gram = directions.T @ directions if period_count < row_count else directions @ directions.T
    cross_sum = float((gram**2).sum()) - row_count
    if cross_sum < 1e-9:
        return float(period_count)
    return float(np.clip(row_count * (row_count - 1) / cross_sum, 1, period_count))


def combine_freedom(variances: Floats, degrees_of_freedom: Floats | float) -> float:
    """Satterthwaite's degrees of freedom for a sum of independent variance estimates."""
    if not variances.sum():
        return float(np.min(degrees_of_freedom))
    shares = variances / variances.sum()
    return float(1 / (shares**2 / degrees_of_freedom).sum())
