"""Correction of the bias that unit fixed effects give a vector autoregression on a panel with few periods.

A unit's mean contains its later values, which depend on the current error. The covariance that this gives the demeaned
lags and errors follows from the impulse responses, so it is solved for together with the coefficients.
"""

from dataclasses import replace

import numpy as np

from whylift.arrays import Floats
from whylift.graphs.moments import embedded
from whylift.graphs.variables import Variables

_MIN_UNITS_PER_PERIOD = 0.2  # below this the bias is small beside the standard error
_MAX_COLUMN_COUNT, _ROWS_PER_COLUMN = 250, 5
_MAX_HORIZON, _MAX_ITERATIONS, _TOLERANCE = 60, 60, 1e-4


def correct_panel_bias(variables: Variables) -> Variables:
    """Shift the current values so that least squares gives the corrected coefficients and error covariance.

    The variables are ordered by lag, and the rows by unit, then period.
    """
    assert variables.projection is not None
    assert variables.lags is not None
    rows = variables.complete()
    projection, max_lag = variables.projection.take(rows), int(variables.lags.max())
    columns, spans = embedded(variables, False)
    if len(columns) > min(_MAX_COLUMN_COUNT, rows.sum() / _ROWS_PER_COLUMN):
        return variables
    if len(np.unique(projection.factors[0])) ** 2 < _MIN_UNITS_PER_PERIOD * rows.sum():
        return variables
    current, lagged = np.split(projection.residualize(columns[:, rows]), [len(columns) // (max_lag + 1)])
    inverse = np.linalg.pinv(lagged @ lagged.T, 1e-10, hermitian=True)
    within = current @ lagged.T @ inverse
    residuals = current - within @ lagged
    scatter, dof = residuals @ residuals.T, rows.sum() - projection.rank
    leakage = projection.sum_unit_leverages(_MAX_HORIZON)
    shift, covariance = np.zeros_like(within), scatter / dof
    for _ in range(_MAX_ITERATIONS):
        bias = _compute_moment_bias(within + shift, covariance, leakage)
        new_shift = bias.T @ inverse
        if _compute_spectral_radius(within + new_shift) > 1.02:
            break
        change, shift = np.abs(new_shift - shift).max(), new_shift
        covariance = (scatter + shift @ bias) / dof
        if change < _TOLERANCE:
            break
    rescaling = _compute_matrix_power(covariance * dof, 0.5) @ _compute_matrix_power(scatter, -0.5)
    correction = shift @ lagged + rescaling @ residuals - residuals
    nodes = np.flatnonzero((variables.levels == 0) & ~variables.is_lagged)
    values = variables.values.copy()
    values[np.ix_(nodes, rows)] += correction[spans[nodes, 0]]
    return replace(variables, values=values)


def _build_companion(coefficients: Floats) -> Floats:
    companion = np.eye(coefficients.shape[1], k=-len(coefficients))
    companion[: len(coefficients)] = coefficients
    return companion


def _compute_spectral_radius(coefficients: Floats) -> float:
    return float(np.abs(np.linalg.eigvals(_build_companion(coefficients))).max())


def _compute_moment_bias(coefficients: Floats, covariance: Floats, leakage: Floats) -> Floats:
    """Minus the expected sum of products of the demeaned lags with the errors."""
    companion = _build_companion(coefficients)
    response = np.eye(len(companion), len(covariance)) @ covariance
    bias = np.zeros_like(response)
    for weight in leakage:
        bias += weight * response
        response = companion @ response
    return bias


def _compute_matrix_power(matrix: Floats, exponent: float) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * eigenvalues.clip(1e-12) ** exponent @ eigenvectors.T
