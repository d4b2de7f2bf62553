"""The test of an edge between time series."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from whylift.arrays import Floats, Integers
from whylift.graphs.confirmation import NO_EVIDENCE, Association, EdgeColumns, Statistic
from whylift.graphs.discovery import Problem
from whylift.graphs.projection import Projection
from whylift.graphs.timing import parse_node

_BANDWIDTH = 12


@dataclass(frozen=True)
class SerialTest:
    """Conditions on the history of both ends, which leaves innovations even where the series have unit roots.

    The variance also allows for heteroskedasticity, remaining autocorrelation, and shocks that a panel's units share.
    """

    get_history: Callable[[str], Floats]  # of a node, on the rows of the problem
    period_indices: Integers | None = None  # of each row of a panel
    stride: int = 1  # the distance between rows of one unit, where units are interleaved
    familywise_error_rate: float = 0.025

    def compute_statistic(self, problem: Problem, cause: int, effect: int, controls: list[int]) -> Statistic | None:
        variables = problem.variables
        assert variables.projection is not None
        cause_name, effect_name = variables.names[cause], variables.names[effect]
        is_autoregressive = variables.is_lagged[cause] and parse_node(cause_name)[0] == effect_name
        if is_autoregressive and self.period_indices is None:
            return None
        columns = EdgeColumns.from_problem(problem, cause, effect, controls)
        if not columns.rows.any():
            return NO_EVIDENCE
        projection = variables.projection.take(columns.rows).add_regressors(columns.controls)
        if not is_autoregressive:
            histories = (self.get_history(name)[:, columns.rows] for name in (cause_name, effect_name))
            projection = projection.add_regressors(*histories)
        association = Association.fit(columns.cause, columns.effect, projection)
        if association is None:
            return NO_EVIDENCE
        value = association.statistic.value / _estimate_heteroskedasticity_factor(association)
        score_factors = (_estimate_newey_west_factor(association, stride) for stride in {1, self.stride})
        value /= max(_estimate_autocorrelation_factor(association), *score_factors)
        if self.period_indices is not None:
            value /= _estimate_cluster_factor(association, self.period_indices[columns.rows])
            value *= _estimate_unbiased_share(columns, projection) ** 2
        return replace(association.statistic, value=value)


def _estimate_heteroskedasticity_factor(association: Association) -> float:
    """Estimated under the null hypothesis, so that a few shared outliers are no evidence."""
    fourth_moment = np.mean(np.square(association.cause * association.effect))
    excess = fourth_moment / (1 + 2 * association.correlation**2) - 1  # 0 for a bivariate normal
    score_test_factor = fourth_moment / (1 - association.correlation**2)
    # The robust score test is safest, but it costs short Gaussian series much power, so it is phased in.
    return max(1.0, min(1 + 2 * excess, score_test_factor))


def _estimate_autocorrelation_factor(association: Association) -> float:
    """The sum over all lags of the products of the two autocorrelations, computed from the periodograms."""
    cause, residual = np.abs(fft.rfft([association.cause, association.residual]))[:, 1:] ** 2
    return max(1.0, np.mean(cause * residual) / (cause.mean() * residual.mean() + 1e-300))


def _estimate_newey_west_factor(association: Association, stride: int) -> float:
    """Autocorrelation of the scores, which jumps at the same rows cause even in two white series."""
    scores = association.cause * association.residual
    lags = np.arange(1, _BANDWIDTH)
    products = [scores[lag * stride :] @ scores[: -lag * stride] for lag in lags]
    return 1 + 2 * float((1 - lags / _BANDWIDTH) @ products) / (scores @ scores + 1e-300)


def _estimate_cluster_factor(association: Association, clusters: Integers) -> float:
    scores = association.cause * association.residual
    return max(1.0, np.square(np.bincount(clusters, scores)).sum() / (scores @ scores + 1e-300))


def _estimate_unbiased_share(columns: EdgeColumns, projection: Projection) -> float:
    """The share of the coefficients that the half-panel jackknife leaves, between 0 and 1."""
    coefficients = []
    for terms in (projection, projection.split_units()):
        cause, effect = terms.residualize(columns.cause), terms.residualize(columns.effect)
        coefficients.append(np.linalg.lstsq(cause @ cause.T, cause @ effect.T)[0].ravel())
    full, split = coefficients
    return float(np.clip(2 - split @ full / (full @ full + 1e-300), 0, 1))
