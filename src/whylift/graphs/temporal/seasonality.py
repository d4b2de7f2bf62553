"""Selection of the fixed effects, trends and seasonal terms that series are adjusted for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.special import chdtri

from whylift.arrays import Floats, Integers
from whylift.graphs.projection import Projection
from whylift.graphs.temporal.history import build_history
from whylift.graphs.temporal.periods import Periods

_ALPHA = 1e-4
_MAX_TERM_COUNT = 6
_MAX_RANK_SHARE = 0.4
_MIN_UNITS_FOR_PERIOD_EFFECTS = 10
_MIN_LENGTH = 20  # rows in a unit, for terms of its own
_MIN_CYCLE_COUNT = 3
_CYCLE_LENGTHS = (*range(2, 32), 48, 52, 168)
_TREND_SIZES = (2, 6, 14)
_OVERSAMPLING = 16
_MAX_SCREENED_CELLS = 4_000_000
_PERIOD_EFFECTS = "period fixed effects"
ABSORBED_VARIANCE = 1e-9


@dataclass(frozen=True)
class Adjustment:
    projection: Projection
    labels: tuple[str, ...]  # of the terms, for the user

    @property
    def has_period_effects(self) -> bool:
        return _PERIOD_EFFECTS in self.labels

    def add_regressors(self, label: str, regressors: Floats) -> Adjustment:
        return Adjustment(self.projection.add_regressors(regressors), (*self.labels, label))

    def add_cycle(self, label: str, phases: Integers) -> Adjustment:
        return self.add_regressors(label, np.unique(phases)[1:, None] == phases)


def select_adjustment(columns: Floats, periods: Periods) -> Adjustment:
    """Start from unit effects and a linear trend, and add each term that improves some column's autoregression."""
    adjustment = _build_base_adjustment(columns, periods)
    columns = columns[:: 1 + columns.size // _MAX_SCREENED_CELLS]
    lags = build_history(columns, periods.units, 1)
    rows = periods.elapsed > 0
    series = np.vstack([np.where(np.isnan(columns), lags, columns), lags])[:, rows]

    def fit_autoregression(candidate: Adjustment) -> tuple[Floats, int]:
        projection = candidate.projection.take(rows)
        current, lagged = np.split(projection.residualize(series), 2)
        slopes = (current * lagged).sum(axis=1) / np.square(lagged).sum(axis=1).clip(1e-12)
        return current - slopes[:, None] * lagged, projection.rank

    residuals, rank = fit_autoregression(adjustment)
    for _ in range(_MAX_TERM_COUNT):
        best_margin, best = 0.0, None
        variances = residuals.var(axis=1) + ABSORBED_VARIANCE
        standardized = residuals / np.sqrt(variances)[:, None]
        for candidate, is_trend in _list_candidates(adjustment, periods, standardized, periods.indices[rows]):
            if candidate.labels[-1] in adjustment.labels:
                continue
            new_residuals, new_rank = fit_autoregression(candidate)
            if not rank < new_rank <= _MAX_RANK_SHARE * rows.sum():
                continue
            ratios = variances / (new_residuals.var(axis=1) + ABSORBED_VARIANCE)
            gain = (rows.sum() - new_rank) * np.log(ratios.max())
            threshold = chdtri(new_rank - rank, _ALPHA / len(columns))
            if is_trend:  # a random walk fits trends far better than chi-square allows
                threshold += (new_rank - rank) * np.log(rows.sum())
            if gain - threshold > best_margin:
                best_margin, best = gain - threshold, (candidate, new_residuals, new_rank)
        if best is None:
            break
        adjustment, residuals, rank = best
    return adjustment


def _build_base_adjustment(columns: Floats, periods: Periods) -> Adjustment:
    projection = Projection.from_units(periods.units)
    labels = ("unit fixed effects",) * (periods.unit_count > 1)
    if periods.unit_count >= _MIN_UNITS_FOR_PERIOD_EFFECTS:
        period_codes = np.unique(periods.indices, return_inverse=True)[1]
        two_way = projection.add_factor(period_codes)
        # A column that is common to all units, such as a national price, would be lost to period effects.
        is_lost = np.nanvar(two_way.residualize(columns), axis=1) < ABSORBED_VARIANCE
        is_unit_level = np.nanvar(projection.residualize(columns[is_lost]), axis=1) < ABSORBED_VARIANCE
        if is_unit_level.all() and two_way.rank <= 0.75 * len(period_codes):
            return Adjustment(two_way, (*labels, _PERIOD_EFFECTS))
    adjustment = Adjustment(projection, labels).add_regressors("a linear trend", _scale_time(periods)[None])
    if "day of week" in periods.calendar and periods.indices.max() >= 7 * _MIN_CYCLE_COUNT:
        return adjustment.add_cycle("day of week", periods.calendar["day of week"])
    return adjustment


def _scale_time(periods: Periods) -> Floats:
    return periods.indices / max(1, periods.indices.max())


def _list_candidates(
    adjustment: Adjustment, periods: Periods, residuals: Floats, indices: Integers
) -> Iterator[tuple[Adjustment, bool]]:
    """Yield each extension of the `adjustment`, and whether it is a trend. `indices` are the residuals' periods."""
    time, projection = _scale_time(periods), adjustment.projection
    if periods.unit_count > 1 and periods.mean_length >= _MIN_LENGTH:
        yield Adjustment(replace(projection, unit_trend=time, parent=None), (*adjustment.labels, "unit trends")), True
        phases = periods.calendar.get("day of week", periods.indices % 7)
        seasonal = projection.add_factor(periods.units * 7 + phases)
        yield Adjustment(seasonal, (*adjustment.labels, "each unit's cycle of 7 periods")), False
    if adjustment.has_period_effects:
        return
    for size in _TREND_SIZES:
        cosines = np.cos(np.pi * np.arange(1, size)[:, None] * time)
        yield adjustment.add_regressors(f"a smooth trend of {size} terms", np.vstack([time**2, cosines])), True
    for label, phases in periods.calendar.items():
        yield adjustment.add_cycle(label, phases), label == "month of year"
    if indices.max() > _OVERSAMPLING * len(indices):
        return
    sums = np.array([np.bincount(indices, column) for column in residuals])
    if length := _find_cycle_length(sums, np.bincount(indices)):
        yield adjustment.add_cycle(f"a cycle of {length} periods", periods.indices % length), False
    padded_length = fft.next_fast_len(_OVERSAMPLING * sums.shape[1], real=True)
    peaks = [(spectrum.max(), spectrum.argmax()) for spectrum in (np.abs(fft.rfft(row, padded_length)) for row in sums)]
    if frequency := max(peaks)[1] / padded_length:
        angles = 2 * np.pi * frequency * periods.indices
        label = f"a sinusoid of {1 / frequency:.1f} periods"
        yield adjustment.add_regressors(label, np.array([np.sin(angles), np.cos(angles)])), True


def _find_cycle_length(sums: Floats, counts: Integers) -> int | None:
    """Return the length whose phases best explain some column, given standardized residuals summed by period."""
    margins = {}
    padded = np.pad(np.vstack([counts, sums]), ((0, 0), (0, max(_CYCLE_LENGTHS))))
    for length in _CYCLE_LENGTHS:
        if _MIN_CYCLE_COUNT * length <= len(counts):
            totals = padded[:, : -(-len(counts) // length) * length].reshape(len(padded), -1, length).sum(axis=1)
            explained = (np.square(totals[1:]) / totals[0].clip(1)).sum(axis=1)
            margins[length] = explained.max() - chdtri(length - 1, _ALPHA)
    return max((length for length in margins if margins[length] > 0), key=margins.__getitem__, default=None)
