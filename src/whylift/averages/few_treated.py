"""Intervals for an average of cells with too few treated clusters to show their own variance.

Controls show how errors scale with noise before treatment, and each cluster's own earlier noise gives its variance.
"""

from dataclasses import dataclass

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.averages.cohort_pooling import MIN_TREATED_CLUSTERS, CellAverage
from whylift.averages.studentization import combine_freedom, compute_scale_freedom, estimate_noise_freedom, fit_t_scale
from whylift.estimate import Estimate

_MAX_REFERENCE_CLUSTERS = 200


@dataclass(frozen=True)
class UnitHistory:
    """What the periods before treatment show of each unit's noise."""

    residuals: Floats  # (units, periods): one-period changes less their predictions; NaN where there is none
    level: Floats  # the first recorded outcome
    start: Integers


@dataclass(frozen=True)
class _Clusters:
    """The treated clusters, then the reference controls. Values are means over a cluster's units."""

    shares: Floats  # in the average; negative for controls
    residuals: Floats  # (clusters, earlier periods), centered by the controls' median
    sizes: Floats  # (clusters, measures of size)
    window: Integers  # the column of `placebo_errors` that spans the same periods as the cluster's error
    placebo_errors: Floats  # (controls, windows): over all of the average's cells, then over each cohort's

    @property
    def controls(self) -> slice:
        return slice(-len(self.placebo_errors), None)


def estimate_average(average: CellAverage, history: UnitHistory) -> Estimate:
    """With a cluster-robust interval if enough clusters are treated, and otherwise a studentized one."""
    errors = average.compute_errors()
    controls = np.flatnonzero((errors.treated_share == 0) & (errors.control_share != 0))
    if average.treated_cluster_count >= MIN_TREATED_CLUSTERS or len(controls) < 2:
        return errors.to_estimate()
    treated = np.flatnonzero(errors.treated_share)
    controls = controls[np.argsort(-np.abs(errors.control_share[controls]), kind="stable")]
    controls, other_controls = np.split(controls, [_MAX_REFERENCE_CLUSTERS])
    shares = np.append(errors.treated_share[treated], -errors.control_share[controls])
    clusters = _aggregate_units(average, history, np.append(treated, controls), shares, errors.errors[controls])

    has_history = ~np.isnan(clusters.residuals).all(axis=1)
    if has_history[: len(treated)].all() and has_history[len(treated) :].sum() >= 2:
        variance, freedom = _predict_variance_from_history(clusters)
        other_controls = np.append(other_controls, controls[~has_history[len(treated) :]])
    else:
        variance, freedom = _predict_variance_from_size(clusters)
    variances = np.array([variance, (errors.errors[other_controls] ** 2).sum()])
    freedom = combine_freedom(variances, np.array([freedom, max(1, len(other_controls))]))
    return Estimate.of(errors.value, np.sqrt(variances.sum()), max(1.0, freedom))


def _aggregate_units(
    average: CellAverage, history: UnitHistory, clusters: Integers, shares: Floats, control_errors: Floats
) -> _Clusters:
    sample, controls = average.sample, slice(-len(control_errors), None)
    weight = sample.weight * (average.treated_count - average.control_weight) / (sample.weight @ average.treated_count)
    cluster = np.arange(len(weight)) if sample.cluster is None else sample.cluster
    units = np.flatnonzero(np.isin(cluster, clusters) & (weight != 0))
    membership = cluster[units] == clusters[:, None]
    signed_weight = membership * weight[units] / shares[:, None]
    magnitude = np.abs(signed_weight) / np.abs(signed_weight).sum(axis=1, keepdims=True).clip(1e-300)

    def aggregate(values: Floats) -> Floats:
        known_share = magnitude @ ~np.isnan(values)
        return signed_weight @ np.nan_to_num(values) / np.where(known_share > 0, known_share, np.nan)

    # From the first start on, a control's residuals are part of its error, so they cannot studentize it.
    residuals = aggregate(history.residuals[units, : average.first_start])
    placebo_errors = [control_errors / shares[controls]]
    window = np.zeros(len(clusters), np.int64)
    for start, (total, count) in average.cohort_residuals.items():
        cohort_errors = aggregate(total[units] / np.where(count[units] > 0, count[units], np.nan))[controls]
        window[signed_weight @ (history.start[units] == start) > 0.5] = len(placebo_errors)
        placebo_errors.append(np.where(np.isnan(cohort_errors), placebo_errors[0], cohort_errors))
    window[controls] = 0
    levels, unit_counts = magnitude @ history.level[units], membership.sum(axis=1).clip(1)
    return _Clusters(
        shares=shares,
        residuals=_center_columns(residuals, controls),
        sizes=np.column_stack([unit_counts, levels] if (levels > 0).all() else [unit_counts]),
        window=window,
        placebo_errors=_center_columns(np.column_stack(placebo_errors), controls),
    )


def _center_columns(values: Floats, controls: slice) -> Floats:
    """Less the controls' median, as their mean would add the noisiest one's noise to all. Drops columns without any."""
    values = values[:, ~np.isnan(values[controls]).all(axis=0)]
    return values - np.nanmedian(values[controls], axis=0) if values.size else values


def _predict_variance_from_history(clusters: _Clusters) -> tuple[float, float]:
    """The variance of the summed errors of the clusters that have earlier changes, and its degrees of freedom."""
    period_counts = (~np.isnan(clusters.residuals)).sum(axis=1).clip(1)
    residuals = np.nan_to_num(clusters.residuals)
    noise = (residuals**2).sum(axis=1) / period_counts
    has_noise = noise[clusters.controls] > 0
    ratios = clusters.placebo_errors[has_noise] / np.sqrt(noise[clusters.controls][has_noise, None])
    control_freedom = estimate_noise_freedom(residuals[clusters.controls])
    scale = fit_t_scale(ratios, control_freedom)[clusters.window] if ratios.any() else 1.0
    variances = (scale * clusters.shares) ** 2 * noise
    noise_freedom = combine_freedom(variances, (period_counts * control_freedom / residuals.shape[1]).clip(1))
    scale_freedom = compute_scale_freedom(max(1, len(ratios) - 1), control_freedom)
    return float(variances.sum()), 1 / (1 / noise_freedom + 1 / scale_freedom)


def _predict_variance_from_size(clusters: _Clusters) -> tuple[float, float]:
    """The same without earlier changes: noise is a power of each measure of size, fitted on the controls."""
    deviations = np.abs(clusters.placebo_errors[:, 0])
    if not deviations.any():
        return 0.0, 1.0
    log_sizes = np.log(clusters.sizes)
    design = np.column_stack([np.ones(len(log_sizes)), log_sizes - log_sizes[clusters.controls].mean(axis=0)])
    inverse = np.linalg.pinv(design[clusters.controls], 1e-8)
    noise = np.exp(design @ inverse @ np.log(deviations + 0.05 * np.median(deviations[deviations > 0])))
    squared_scale = np.mean((clusters.placebo_errors / noise[clusters.controls, None]) ** 2, axis=0)
    variances = squared_scale[clusters.window] * (clusters.shares * noise) ** 2
    leverage = np.sum((np.average(design, axis=0, weights=variances) @ inverse) ** 2)
    # log|z| has variance pi^2 / 8, and the log of a deviation with d degrees of freedom about 1 / 2d.
    return float(variances.sum()), float(4 / (np.pi**2 * leverage))
