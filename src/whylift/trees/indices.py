"""Linear indices as derived features: the scores on which assignment rules and outcomes often depend."""

from dataclasses import dataclass, replace

import numpy as np

from whylift.arrays import Array, Floats
from whylift.parallel import each, spans
from whylift.trees.bins import Binned, Layout, NumberScale, bin_numbers, bins_for
from whylift.trees.losses import Target
from whylift.trees.projection_pursuit import find_directions
from whylift.trees.smooth import Smooth
from whylift.trees.terms import Terms, add_weighted

_MIN_ROWS = 200
_MAX_LINEAR_TERMS, _ROWS_PER_LINEAR_TERM = 60, 25
_MIN_SCREENING_ROWS, _MIN_Z_SQUARED = 8000, 3.0
_MIN_PRODUCTS = 2
_MIN_NONLINEAR_SHARE = 0.02  # of a fitted part's variance, for it to enter the basis beside the linear terms


@dataclass(frozen=True)
class LinearIndices:
    """Each index is a weighted sum of the features' terms."""

    terms: Terms
    level_effects: tuple[Floats, ...]  # as in `Smooth`
    loadings: Floats  # (indices, the constant + terms + the sum of the level effects)
    scales: tuple[NumberScale, ...]
    layout: Layout

    def __post_init__(self) -> None:
        # Kernels check no bounds, and these arrays may come from a file.
        if self.loadings.shape != (len(self.scales), len(self.terms) + 2):
            raise ValueError("loadings must have a row for each index and a column for each term")

    @property
    def sources(self) -> tuple[tuple[int, ...], ...]:
        return (tuple(np.unique(self.terms.feature).tolist()),) * len(self.scales)

    def extend_features(self, features: Binned) -> Binned:
        levels_only = Smooth(Terms.joined([]), np.zeros(1), self.level_effects)

        def compute_span(span: slice) -> None:
            part = features.take(span)
            level_sum, columns = levels_only.predict(part) if self.level_effects else 0.0, self.terms.columns(part)
            for loading, index in zip(self.loadings, indices, strict=True):
                index[span] = loading[-1] * level_sum
                add_weighted(loading[:-1], columns, index[span])

        indices = np.empty((len(self.scales), len(features)))
        each(compute_span, spans(len(features), 8192))
        return features.joined(bin_numbers(list(indices), self.scales, self.layout))


def find_indices(
    features: Binned,
    target: Target,
    smooth: Smooth,
    linear_terms: Terms,
    z_squared: Floats,
    excluded: tuple[int, ...],
    is_thorough: bool = False,
) -> LinearIndices | None:
    """Search the residuals of `smooth` on rows in random order. `z_squared` ranks the features."""
    row_count = len(features)
    if row_count < _MIN_ROWS:
        return None
    linear_terms = linear_terms.take(np.flatnonzero(~np.isin(linear_terms.feature, excluded)))
    term_count = min(_MAX_LINEAR_TERMS, row_count // _ROWS_PER_LINEAR_TERM)
    scores = z_squared[linear_terms.feature]
    if row_count >= _MIN_SCREENING_ROWS:  # by then a feature without any term has no weight worth finding
        term_count = min(term_count, int(np.count_nonzero(scores > _MIN_Z_SQUARED)))
    strongest = np.argsort(-scores, kind="stable")[:term_count]
    basis = _Basis.build(features, smooth, linear_terms.take(np.sort(strongest)), excluded)
    if len(basis.columns) < 2:
        return None
    design_effect = float(np.median(target.doubt_of(linear_terms.feature[strongest]))) if len(strongest) else 1.0
    directions = find_directions(
        basis.columns, target.winsorized(basis.prediction), basis.prediction, design_effect, is_thorough
    )
    if not directions:
        return None

    columns = [(direction.astype(np.float32) @ basis.columns).astype(np.float64) for direction in directions]
    scales = tuple(NumberScale.fit(column, bins_for(row_count)) for column in columns)
    layout = bin_numbers(columns, scales).layout
    loadings = np.array(directions) @ basis.loadings
    used = np.flatnonzero(loadings[:, 1:-1].any(axis=0))
    level_effects = basis.level_effects if loadings[:, -1].any() else ()
    used_loadings = np.ascontiguousarray(loadings[:, [0, *used + 1, -1]])
    return LinearIndices(basis.terms.take(used), level_effects, used_loadings, scales, layout)


@dataclass(frozen=True)
class _Basis:
    """The linear terms, and the smooth model's fitted parts, so that a points-based score is an index too."""

    terms: Terms
    level_effects: tuple[Floats, ...]
    loadings: Floats  # (dimensions, the constant + terms + the sum of the level effects)
    columns: Array  # (dimensions, rows), whitened
    prediction: Floats  # of the smooth model

    @classmethod
    def build(cls, sample: Binned, smooth: Smooth, linear_terms: Terms, excluded: tuple[int, ...]) -> _Basis:
        has_products = np.count_nonzero(smooth.terms.partner >= 0) >= _MIN_PRODUCTS
        # Products would absorb a ridge.
        smooth = replace(smooth, coefficients=smooth.coefficients * np.append(True, smooth.terms.partner < 0)).trimmed()
        terms, linear_count = smooth.terms, len(linear_terms)
        prediction, smooth_columns = smooth.evaluate(sample, np.arange(len(sample)))
        coefficients = smooth.coefficients.astype(np.float32)
        level_sum = (prediction - coefficients @ smooth_columns).astype(np.float32) * bool(smooth.level_effects)
        # One part for each feature that has a linear term, and one for all other features.
        part_of_term = np.where(np.isin(terms.feature, linear_terms.feature), terms.feature, -1)
        part_loadings = (np.unique(part_of_term)[:, None] == part_of_term) * coefficients[1:]
        part_loadings[:, np.isin(terms.feature, excluded)] = 0
        parts = part_loadings @ smooth_columns[1:]
        columns = np.vstack([linear_terms.columns(sample)[1:], parts, level_sum])
        loadings = np.zeros((len(columns), 2 + linear_count + len(terms)))
        loadings[:linear_count, 1 : 1 + linear_count] = np.eye(linear_count)
        loadings[linear_count:-1, 1 + linear_count : -1] = part_loadings
        loadings[-1, -1] = 1

        means = columns.mean(axis=1, keepdims=True)
        columns -= means
        loadings[:, :1] -= means
        whitening = _compute_whitening((columns @ columns.T).astype(np.float64) / columns.shape[1], linear_count)
        columns = whitening.astype(np.float32) @ columns
        if has_products:
            # Curves beside several products are likely pieces of one ridge, and would hide its direction.
            is_linear = ~whitening[:, linear_count:].any(axis=1)
            curves = columns[~is_linear]
            prediction = prediction - (curves @ prediction / len(prediction)) @ curves
            columns, whitening = columns[is_linear], whitening[is_linear]
        return cls(Terms.joined([linear_terms, terms]), smooth.level_effects, whitening @ loadings, columns, prediction)


def _compute_whitening(covariance: Floats, linear_count: int) -> Floats:
    """Gram-Schmidt, which drops each column that the earlier ones nearly span."""
    whitening = np.empty((0, len(covariance)))
    for index, unit in enumerate(np.eye(len(covariance))):
        residual = unit - (whitening @ covariance[index]) @ whitening
        variance = residual @ covariance @ residual
        if variance > (1e-3 if index < linear_count else _MIN_NONLINEAR_SHARE) * covariance[index, index] + 1e-10:
            whitening = np.vstack([whitening, residual / np.sqrt(variance)])
    return whitening
