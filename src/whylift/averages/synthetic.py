"""Synthetic difference in differences (Arkhangelsky et al. 2021), for one or a few treated units."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import stdtr

from whylift.arrays import Floats, Integers
from whylift.averages.studentization import combine_freedom, compute_scale_freedom, estimate_noise_freedom, fit_t_scale
from whylift.averages.timeline import Pretrend, Timeline
from whylift.data.panel import Panel
from whylift.errors import InputError
from whylift.estimate import Estimate

_PLACEBOS = 200
_MAX_PRIMAL_CONTROLS = 60  # with more, the dual problem for unit weights is the faster one


@dataclass(frozen=True)
class _Fit:
    """By periods since the start, averaged over the treated units seen then."""

    treated: Floats
    control: Floats  # reweighted, and shifted to the treated units' earlier level
    units: Floats
    first: int  # the earliest of those periods
    residuals: list[Floats]  # each cohort's centered pre-treatment gaps, scaled by its share in the effect

    @property
    def gap(self) -> Floats:
        return self.treated - self.control

    @property
    def effect(self) -> float:
        return float(np.average(self.gap[-self.first :], weights=self.units[-self.first :]))

    @property
    def cohort_variances(self) -> Floats:
        return np.array([residual @ residual for residual in self.residuals])

    @property
    def noise(self) -> float:
        """The standard deviation of the pre-treatment gap."""
        return float(np.sqrt(self.cohort_variances.sum()))

    def compute_drift(self, noise_floor: float) -> float:
        """The log ratio of the pre-treatment gap's deviation to that of its changes, which a trend raises."""
        changes = np.concatenate([np.diff(residual) for residual in self.residuals])
        return float(np.log((self.noise + noise_floor) / (np.linalg.norm(changes) + noise_floor)))


def synthetic(panel: Panel, values: Floats, seed: int) -> Timeline:
    """The error comes from placebos among the controls, each studentized by its own pre-treatment noise."""
    treated = np.flatnonzero(~panel.always & (panel.arm > 0))
    starts, stops, end = panel.start[treated], panel.stop[treated], int(panel.stop[treated].max())
    complete = ~np.isnan(values[:, :end]).any(axis=1)
    controls, left_out = values[(panel.arm == 0) & complete, :end], np.count_nonzero((panel.arm == 0) & ~complete)
    has_gaps = (np.isnan(values[treated]) & (np.arange(values.shape[1]) < stops[:, None])).any()
    if has_gaps or starts.min() < 3 or len(controls) < len(treated) + 4:
        raise InputError(
            "Synthetic difference in differences needs three periods before treatment, treated units without gaps, "
            f"and {len(treated) + 4} such controls; there are {len(controls)}. Give --method cohorts."
        )
    fit = _fit_cohorts(values[treated], controls, starts, stops)
    random = np.random.default_rng(seed)
    picks = random.permutation(len(controls))[:_PLACEBOS, None]
    if len(treated) > 1:
        picks = np.array([random.choice(len(controls), len(treated), replace=False) for _ in range(_PLACEBOS)])
    placebos = [_fit_cohorts(controls[pick], np.delete(controls, pick, axis=0), starts, stops) for pick in picks]
    noise_floor = 1e-9 * (float(controls.std()) or 1.0)
    errors, freedom = _estimate_errors(fit, placebos, len(controls), noise_floor)
    periods = range(fit.first, fit.first + len(fit.gap))
    return Timeline(
        method="synthetic difference in differences",
        effect=Estimate.of(fit.effect, errors[-1], freedom),
        events={
            period: (Estimate.of(fit.gap[at], errors[at], freedom), int(fit.units[at]))
            for at, period in enumerate(periods)
        },
        pretrend=_test_pretrend(fit, placebos, len(controls), noise_floor),
        paths=[
            {"period": period, "treated": fit.treated[at], "control": fit.control[at]}
            for at, period in enumerate(periods)
        ],
        treated=len(treated),
        notes=[f"{left_out:,} controls have gaps, and are left out."] * bool(left_out),
    )


def _estimate_errors(fit: _Fit, placebos: list[_Fit], control_count: int, noise_floor: float) -> tuple[Floats, float]:
    """Standard errors of each period's gap and, last, of the effect; and their degrees of freedom."""
    placebo_freedom = estimate_noise_freedom(np.array([np.concatenate(placebo.residuals) for placebo in placebos]))
    cohort_freedom = np.array([len(residual) - 1 for residual in fit.residuals], np.float64)
    noise_freedom = min(placebo_freedom, combine_freedom(fit.cohort_variances, cohort_freedom))
    ratios = np.array([np.append(placebo.gap, placebo.effect) / (placebo.noise + noise_floor) for placebo in placebos])
    scale_freedom = compute_scale_freedom(min(control_count, _PLACEBOS), placebo_freedom)
    freedom = max(1.0, 1 / (1 / noise_freedom + 1 / scale_freedom))
    return (fit.noise + noise_floor) * fit_t_scale(ratios, placebo_freedom), freedom


def _test_pretrend(fit: _Fit, placebos: list[_Fit], control_count: int, noise_floor: float) -> Pretrend:
    """Whether the treated gap drifts more than placebo gaps do. A rank among so few could never reach 1%."""
    drifts = np.array([placebo.compute_drift(noise_floor) for placebo in placebos])
    error = drifts.std(ddof=1) * np.sqrt(1 + 1 / control_count) + 1e-9
    return Pretrend(float(stdtr(control_count - 1, (drifts.mean() - fit.compute_drift(noise_floor)) / error)))


def _fit_cohorts(treated: Floats, controls: Floats, starts: Integers, stops: Integers) -> _Fit:
    first = -int(starts.max())
    sums = np.zeros((3, (stops - starts).max() - first))
    residuals = []
    for start, stop in sorted(set(zip(starts.tolist(), stops.tolist(), strict=True))):
        cohort = treated[(starts == start) & (stops == stop), :stop]
        path = cohort.mean(axis=0)
        counterfactual = _counterfactual(path, controls[:, :stop], start, len(cohort))
        sums[:, -start - first : stop - start - first] += len(cohort) * np.array([path, counterfactual, np.ones(stop)])
        share = len(cohort) * (stop - start) / (stops - starts).sum()
        residuals.append(share * _centred((path - counterfactual)[:start]) / np.sqrt(start - 1))
    return _Fit(sums[0] / sums[2], sums[1] / sums[2], sums[2], first, residuals)


def _counterfactual(path: Floats, controls: Floats, start: int, units: int) -> Floats:
    earlier = controls[:, :start]
    noise = float(np.diff(earlier, axis=1).std(ddof=1)) or 1.0
    ridge = np.sqrt(units * (len(path) - start)) * start
    solve_weights = _few_weights if len(controls) <= _MAX_PRIMAL_CONTROLS else _many_weights
    by_unit = solve_weights(_centred(earlier.T / noise), _centred(path[:start] / noise), ridge)
    later_means = _centred(controls[:, start:].mean(axis=1) / noise)
    by_period = _few_weights(_centred(earlier / noise), later_means, 1e-12 * len(controls))
    synthetic = by_unit @ controls
    return synthetic + by_period @ (path - synthetic)[:start]


def _centred(values: Floats) -> Floats:
    return values - values.mean(axis=0)


def _few_weights(columns: Floats, target: Floats, ridge: float) -> Floats:
    """The weights, summing to one and none negative, by which `columns` come nearest to `target` under a ridge."""
    misses = np.vstack([columns - target[:, None], np.sqrt(ridge) * np.eye(columns.shape[1])])
    root = np.linalg.qr(misses, mode="r")
    # The nearest point of a convex hull, as non-negative least squares: scaling the answer changes nothing else.
    weights = nnls(
        np.vstack([root / np.abs(root).max(), np.ones(len(root))]),
        np.append(np.zeros(len(root)), 1),
        maxiter=100 * len(root),
    )[0]
    return weights / weights.sum()


def _many_weights(columns: Floats, target: Floats, ridge: float) -> Floats:
    """The same, solved through the dual, whose size does not grow with the columns."""
    misses = (columns - target[:, None]) / np.sqrt(ridge)

    def weights_at(dual: Floats) -> Floats:
        pull = -dual @ misses
        thresholds = (np.sort(pull)[::-1].cumsum() - 1) / np.arange(1, len(pull) + 1)
        return np.maximum(pull - thresholds.max(), 0)

    def loss(dual: Floats) -> tuple[float, Floats]:
        weights = weights_at(dual)
        miss = misses @ weights
        return float(dual @ dual / 2 - dual @ miss - weights @ weights / 2), dual - miss

    return weights_at(minimize(loss, np.zeros(len(target)), jac=True, method="L-BFGS-B", tol=1e-12).x)
