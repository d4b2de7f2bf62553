"""Averages of cohort-period cells, and their cluster-robust intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtridf

from whylift.arrays import Floats
from whylift.averages.cohort_cells import CellEstimate, CellModel
from whylift.estimate import Estimate, Sample, critical_value

MIN_TREATED_CLUSTERS = 5  # with fewer, their own errors say too little about the variance


@dataclass(frozen=True)
class ClusterErrors:
    """An average, and each cluster's contribution to its error."""

    value: float
    plug_in_se: float
    errors: Floats  # corrected for leverage
    freedom: float
    treated_share: Floats
    control_share: Floats

    def to_estimate(self) -> Estimate:
        """The standard error stays Callaway and Sant'Anna's. The degrees of freedom carry the leverage correction."""
        se = float(np.linalg.norm(self.errors))
        if not se > self.plug_in_se > 0:
            return Estimate.of(self.value, self.plug_in_se, self.freedom)
        multiplier = critical_value(0.95, self.freedom) * se / self.plug_in_se
        return Estimate.of(self.value, self.plug_in_se, float(stdtridf(0.975, multiplier)))


class CellAverage:
    """An average of cells by their treated weight, as sums over units."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.scores, self.treated_count, self.control_weight = np.zeros((3, len(sample.weight)))
        self.leverage_correction = np.zeros(len(sample.weight), np.float32)
        self.first_start = np.iinfo(np.int64).max
        self.cohort_residuals: dict[int, Floats] = {}  # by start, for small cohorts: each unit's sum, and its count

    def add_cell(self, model: CellModel, cell: CellEstimate, start: int, is_small_cohort: bool) -> None:
        rows = slice(None) if len(model.rows) == len(self.scores) else model.rows
        # A cell's size is itself estimated, so a unit counts by the effect of the cells that it is in.
        self.scores[rows] += cell.influence + model.treated * cell.effect
        self.treated_count[rows] += model.treated
        self.control_weight[rows] += model.control_weight
        if model.outcome_design.shape[1] > 1:
            self.leverage_correction[rows] += cell.influence * (model.leverage_factor - 1)
        self.first_start = min(self.first_start, start)
        if is_small_cohort and len(self.cohort_residuals) < MIN_TREATED_CLUSTERS:
            self.cohort_residuals.setdefault(start, np.zeros((2, len(self.scores)), np.float32))
        if start in self.cohort_residuals:
            self.cohort_residuals[start][0, rows] += cell.residual
            self.cohort_residuals[start][1, rows] += 1

    @property
    def treated_cluster_count(self) -> int:
        return int(np.count_nonzero(self.sample.by_cluster(self.treated_count)))

    def compute_errors(self) -> ClusterErrors:
        by_cluster = self.sample.by_cluster
        weight = self.sample.weight / (self.sample.weight @ self.treated_count)
        value = float(weight @ self.scores)
        unit_errors = weight * (self.scores - value * self.treated_count)
        errors = by_cluster(unit_errors)
        treated_share = by_cluster(weight * self.treated_count)
        control_share = by_cluster(weight * self.control_weight)
        variance = self._model_variances(unit_errors, weight * (self.treated_count + np.abs(self.control_weight)))
        factor, freedom = _compute_leverage_correction(variance, treated_share, control_share)
        corrected = factor * (errors + by_cluster(weight * self.leverage_correction))
        return ClusterErrors(value, float(np.linalg.norm(errors)), corrected, freedom, treated_share, control_share)

    def _model_variances(self, unit_errors: Floats, unit_shares: Floats) -> Floats:
        """Relative variances of the clusters' errors, if each cluster has a shock and each unit its own noise."""
        by_cluster = self.sample.by_cluster
        variance = by_cluster(unit_shares**2)
        if self.sample.cluster is None:
            return variance
        shares = by_cluster(unit_shares)
        pair_shares = (shares**2 - variance).clip(0)
        squared_errors = by_cluster(unit_errors**2)
        precision = 1 / np.where(shares > 0, shares, np.inf)
        unit_variance = precision @ squared_errors / (precision @ variance)
        if not (unit_variance and pair_shares.any()):
            return variance
        covariance = precision @ (by_cluster(unit_errors) ** 2 - squared_errors) / (precision @ pair_shares)
        return variance + np.clip(covariance / unit_variance, 0, 1) * pair_shares


def _compute_leverage_correction(
    variance: Floats, treated_share: Floats, control_share: Floats
) -> tuple[Floats, float]:
    """Factors that make squared cluster errors unbiased for `variance` (CR2), and Satterthwaite's degrees of freedom.

    Errors are measured from each arm's mean, so their covariance is diag(variance) + basis @ core @ basis.T.
    """
    treated_variance = variance * treated_share / (treated_share + np.abs(control_share)).clip(1e-300)
    control_variance = variance - treated_variance
    basis = np.column_stack([treated_share, treated_variance, control_share, control_variance])
    core = np.diag([treated_variance.sum(), 0, control_variance.sum(), 0])
    core[[0, 1, 2, 3], [1, 0, 3, 2]] = -1
    shift = np.einsum("ij,ij->i", basis @ core, basis)
    squared_factor = variance / np.maximum(variance + shift, 1e-2 * variance).clip(1e-300)
    low_rank = core @ (basis.T * squared_factor) @ basis
    trace_of_square = squared_factor**2 @ (variance * (variance + 2 * shift)) + np.sum(low_rank * low_rank.T)
    trace = squared_factor @ (variance + shift)
    return np.sqrt(squared_factor), float(max(1.0, trace**2 / max(trace_of_square, 1e-300)))
