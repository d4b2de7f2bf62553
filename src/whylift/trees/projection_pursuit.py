"""Projection pursuit: directions along which a model's residuals are nonlinear.

The fitted ridge functions are discarded. Only the directions are returned, to become features.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whylift.arrays import Array, Floats
from whylift.trees.criteria import GRADIENT, HESSIAN
from whylift.trees.losses import Target

_MAX_RIDGES, _MAX_ITERATIONS, _MAX_LARGE_ITERATIONS = 3, 6, 3
_MAX_THOROUGH_RIDGES = 5
_TEST_KNOTS, _MAX_KNOTS = 6, 13
_CRITICAL_CHI_SQUARE = 12.0  # for a direction that was not chosen from the residuals
_CHI_SQUARE_PER_DIMENSION = 1.8  # more for one that was: the top Hessian direction of noise reaches about 2
_FIRST_STAGE_ROWS = 4000
_MAX_STEP_SIZE = 4
_MAX_LOG_ODDS = 8.0


@dataclass(frozen=True)
class _Ridge:
    """A piecewise linear function of `direction @ basis`."""

    direction: Floats
    knots: Floats
    increments: Floats | None = None  # the rise between consecutive knots, once fitted

    @classmethod
    def along(cls, direction: Floats, basis: Array, knot_count: int, previous: _Ridge | None = None) -> _Ridge:
        """Knots are spread by rank, and where `previous` varies most, so that a threshold sharpens at each step."""
        direction = direction / np.linalg.norm(direction)
        ordered = np.sort(direction.astype(np.float32) @ basis[:, :_FIRST_STAGE_ROWS])
        grid = ordered[(np.linspace(0.005, 0.995, 200) * len(ordered)).astype(int)].astype(np.float64)
        mass = 0.7 * np.linspace(0, 1, len(grid)) + 0.3 * (grid - grid[0]) / (np.ptp(grid) + 1e-9)
        if previous is not None and previous.increments is not None:
            slopes = previous.increments / np.diff(previous.knots)
            variation = np.abs(slopes - np.median(slopes)) * np.diff(previous.knots)
            mass += np.interp(grid, previous.knots, np.append(0, variation.cumsum())) / (variation.sum() + 1e-12)
        knots = np.interp(np.linspace(mass[0], mass[-1], knot_count), mass, grid)
        return cls(direction, np.maximum.accumulate(knots) + 1e-3 * np.arange(knot_count))

    def compute_ramps(self, basis: Array) -> Array:
        """One column for each pair of consecutive knots, rising from 0 to 1 between them."""
        ramps = self.direction.astype(np.float32) @ basis - self.knots[:-1, None].astype(np.float32)
        ramps /= np.diff(self.knots)[:, None].astype(np.float32)
        return ramps.clip(0, 1, out=ramps)

    def compute_slopes(self, basis: Array) -> Array:
        assert self.increments is not None
        slopes = np.pad(self.increments / np.diff(self.knots), 1).astype(np.float32)
        return slopes[np.searchsorted(self.knots, self.direction.astype(np.float32) @ basis)]


@dataclass(frozen=True)
class _Fit:
    """The offset, plus a line in the basis, plus the ridges, on some rows."""

    basis: Array  # (dimensions, rows), whitened
    target: Target
    offset: Floats
    prediction: Floats
    ridges: tuple[_Ridge, ...] = ()
    linear: Floats | None = None  # coefficients of the constant and the basis, once fitted

    def build_design(self) -> Array:
        ramps = [ridge.compute_ramps(self.basis) for ridge in self.ridges]
        return np.vstack([np.ones((1, self.basis.shape[1]), np.float32), self.basis, *ramps])

    def compute_derivatives(self) -> tuple[Array, Array, float]:
        """Each row's gradient and hessian, and the dispersion."""
        statistics = self.target.statistics(self.prediction)
        gradient, hessian = statistics[:, GRADIENT].copy(), statistics[:, HESSIAN].copy()
        return gradient, hessian, max(float(gradient @ gradient), 1e-6) / max(float(hessian.sum()), 1e-6)

    @cached_property
    def deviance(self) -> float:
        return self.target.loss(self.prediction) * (2 if self.target.logistic else 1)

    def on_rows(self, whole: _Fit, row_count: int) -> _Fit:
        """The same model on the first `row_count` rows of `whole`."""
        rows = slice(row_count)
        fit = replace(self, basis=whole.basis[:, rows], target=whole.target.take(rows), offset=whole.offset[rows])
        if self.linear is None:
            return replace(fit, prediction=fit.offset)
        increments = [ridge.increments for ridge in self.ridges if ridge.increments is not None]
        return fit._with_coefficients(np.concatenate([self.linear, *increments]), fit.build_design())

    def with_ridges(self, ridges: tuple[_Ridge, ...]) -> _Fit:
        """One step of iteratively reweighted least squares, from the current prediction."""
        fit = replace(self, ridges=ridges)
        design = fit.build_design()
        gradient, hessian, dispersion = self.compute_derivatives()
        response = gradient + hessian * (self.prediction - self.offset).astype(np.float32)
        return fit._with_coefficients(
            np.linalg.solve(_compute_gram(design, hessian, dispersion), design @ response), design
        )

    def _with_coefficients(self, coefficients: Floats, design: Array) -> _Fit:
        sizes = [len(self.basis) + 1, *(len(ridge.knots) - 1 for ridge in self.ridges)]
        linear, *increments = np.split(coefficients, np.cumsum(sizes)[:-1])
        ridges = tuple(replace(ridge, increments=rise) for ridge, rise in zip(self.ridges, increments, strict=True))
        prediction = self.offset + coefficients.astype(np.float32) @ design
        if self.target.logistic:
            prediction = prediction.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        return replace(self, prediction=prediction, ridges=ridges, linear=linear)


def find_directions(
    basis: Array, target: Target, offset: Floats, design_effect: float = 1.0, is_thorough: bool = False
) -> list[Floats]:
    """Find the linear indices of `basis` on which the residuals from `offset` depend nonlinearly.

    `basis` is (dimensions, rows) and whitened, and its rows are in random order. Test statistics are divided by
    `design_effect`. A thorough search takes more ridges and more steps on all rows.
    """
    fit = whole = _Fit(basis, target, offset, offset)
    # Strong ridges are found on few rows. All rows then adjust those, and may show weaker ones.
    row_count = basis.shape[1]
    for stage_rows in [_FIRST_STAGE_ROWS, row_count] if row_count > 2 * _FIRST_STAGE_ROWS else [row_count]:
        fit = fit.on_rows(whole, stage_rows)
        is_large = stage_rows > 2 * _FIRST_STAGE_ROWS
        max_iterations = _MAX_LARGE_ITERATIONS if is_large and not is_thorough else _MAX_ITERATIONS
        if fit.ridges:
            fit = _refine_directions(fit, len(fit.ridges), design_effect, max_iterations)
        known_count = len(fit.ridges)
        while len(fit.ridges) < (_MAX_THOROUGH_RIDGES if is_large and is_thorough else _MAX_RIDGES):
            chi_square, direction = _test_starts(fit, design_effect)
            if direction is None:
                break
            knot_count = int(min(3 + 2 * (chi_square * row_count / stage_rows) ** 0.25, _MAX_KNOTS))
            fit = fit.with_ridges((*fit.ridges, _Ridge.along(direction, basis, knot_count)))
            fit = _refine_directions(fit, 1, design_effect, max_iterations)
        if len(fit.ridges) > max(1, known_count):
            fit = _refine_directions(fit, len(fit.ridges), design_effect, max_iterations // 2)
    return [ridge.direction for ridge in fit.ridges]


def _compute_gram(design: Array, hessian: Array, dispersion: float) -> Floats:
    weighted = design * np.sqrt(hessian)
    gram = (weighted @ weighted.T).astype(np.float64)
    # The second penalty covers the rounding of single-precision sums.
    return gram + np.diag(0.3 * dispersion + 1e-5 * np.diag(gram))


def _test_starts(fit: _Fit, design_effect: float) -> tuple[float, Floats | None]:
    """Score-test the starting directions, and return the most significant one, if any is significant."""
    basis, design = fit.basis, fit.build_design()
    gradient, hessian, dispersion = fit.compute_derivatives()
    # Monotone links show in the linear trend, and symmetric ones in the principal Hessian directions.
    trend = (basis @ (fit.prediction - fit.prediction.mean()).astype(np.float32)).astype(np.float64)
    for known in np.linalg.qr(np.array([ridge.direction for ridge in fit.ridges]).T)[0].T if fit.ridges else ():
        trend -= (trend @ known) * known
    tamed = basis.clip(-3, 3)
    eigenvectors = np.linalg.eigh((tamed * gradient) @ tamed.T).eigenvectors
    searched = _CRITICAL_CHI_SQUARE + _CHI_SQUARE_PER_DIMENSION * len(basis)
    starts = [(trend, _CRITICAL_CHI_SQUARE)] if trend.any() else []
    starts += [(eigenvectors[:, index].astype(np.float64), searched) for index in (0, -1)]

    ramps = np.vstack([_Ridge.along(start, basis, _TEST_KNOTS).compute_ramps(basis) for start, _ in starts])
    projection = np.linalg.solve(_compute_gram(design, hessian, dispersion), design @ (ramps * hessian).T)
    ramps -= projection.T.astype(np.float32) @ design
    scores = (ramps @ gradient).astype(np.float64)
    # The empirical variance alone is too small where events are rare, and the model's where noise is uneven.
    covariance = _compute_gram(ramps, (gradient**2 + dispersion * hessian) / 2, dispersion)
    best_excess = 0.0
    best: tuple[float, Floats | None] = (0.0, None)
    for index, (start, critical_value) in enumerate(starts):
        block = slice(index * (_TEST_KNOTS - 1), (index + 1) * (_TEST_KNOTS - 1))
        chi_square = float(scores[block] @ np.linalg.solve(covariance[block, block], scores[block])) / design_effect
        if chi_square - critical_value > best_excess:
            best_excess, best = chi_square - critical_value, (chi_square, start)
    return best


def _refine_directions(fit: _Fit, ridge_count: int, design_effect: float, max_iterations: int) -> _Fit:
    """Gauss-Newton steps on the last `ridge_count` directions, for as long as they gain more than noise would."""
    for _ in range(max_iterations):
        gradient, hessian, dispersion = fit.compute_derivatives()
        tangents = [ridge.compute_slopes(fit.basis) * fit.basis for ridge in fit.ridges[-ridge_count:]]
        design = np.vstack([fit.build_design(), *tangents])
        parameter_count = ridge_count * len(fit.basis)
        gram = _compute_gram(design, hessian, dispersion)
        tangent_indices = np.arange(len(design) - parameter_count, len(design))
        gram[tangent_indices, tangent_indices] += 4 * len(fit.basis) * dispersion  # a prior step length of 0.5
        score = design @ gradient
        step = np.linalg.solve(gram, score)
        expected_gain = float(step @ score) / (dispersion * design_effect)
        if expected_gain < 0.5 * len(fit.basis):
            break
        changes = step[tangent_indices].reshape(ridge_count, -1)
        # Noisy or sharp slopes make the step too short, so it is doubled for as long as that helps.
        best, step_size = fit, 1.0
        while (
            step_size <= _MAX_STEP_SIZE and (moved := _move_ridges(fit, step_size * changes)).deviance < best.deviance
        ):
            best, step_size = moved, 2 * step_size
        if best is fit and (best := _move_ridges(fit, 0.4 * changes)).deviance >= fit.deviance:
            break
        gain, fit = (fit.deviance - best.deviance) / (dispersion * design_effect), best
        if gain < 0.5 * len(fit.basis):
            break
    return fit


def _move_ridges(fit: _Fit, changes: Floats) -> _Fit:
    """Refit with each row of `changes` added to the direction of one of the last ridges."""
    moved = [
        _Ridge.along(ridge.direction + change, fit.basis, len(ridge.knots), ridge)
        for ridge, change in zip(fit.ridges[-len(changes) :], changes, strict=True)
    ]
    return fit.with_ridges((*fit.ridges[: -len(changes)], *moved))
