"""One variable's structural equation: its mean given its parents, and its noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from scipy.special import expit

from whylift.arrays import Array, Floats
from whylift.data.encoding import Feature, fit_encoder
from whylift.data.table import Table
from whylift.designs.regression import LeastSquares, logistic, with_constant
from whylift.effects.learners import Lesson
from whylift.errors import InputError, quoted
from whylift.estimate import Sample
from whylift.hashing import folds

Values = Mapping[str, Array]  # numbers, or level numbers from 1
_LEAST_ROWS, MOST_LEVELS = 10, 30
_MAX_NEGATIVE_SHARE = 0.005  # of draws, in a column that is never negative


@dataclass(frozen=True)
class Equation:
    """A number is its mean plus noise. A level, or a 0 or 1, is where a uniform noise falls among their chances."""

    predict: Callable[[Values, int], Floats]  # the mean, or (choices, rows) chances
    choices: Array | None
    noise: Callable[[np.random.Generator, int], Floats]
    is_nonnegative: bool = False  # whether a number is censored at 0

    def value(self, values: Values, noise: Floats) -> Array:
        predicted = self.predict(values, len(noise))
        if self.choices is not None:
            return self.choices[(noise > predicted.cumsum(axis=0)[:-1]).sum(axis=0)]
        return (predicted + noise).clip(0) if self.is_nonnegative else predicted + noise

    def noise_behind(self, values: Values, seen: Array) -> Floats:
        """For a level, the middle of its range."""
        predicted = self.predict(values, len(seen))
        if self.choices is None:
            return seen - predicted
        return (predicted * ((self.choices[:, None] < seen) + 0.5 * (self.choices[:, None] == seen))).sum(axis=0)


def fitted(
    table: Table,
    own: Feature,
    parents: list[Feature],
    values: Values,
    boosted: bool,
    mean: Callable[[Values, int], Floats] | None,
) -> Equation:
    """Rows with a blank in the family take no part. With a `mean` given, only the noise is learned."""
    rows = np.flatnonzero(np.all([known(one, values[one.name]) for one in (own, *parents)], axis=0))
    if len(rows) < _LEAST_ROWS or len(own.levels) > MOST_LEVELS:
        raise InputError(
            f"{quoted(own.name)} needs {_LEAST_ROWS} rows in which its causes are known too, and at most {MOST_LEVELS} "
            "levels."
        )
    # In the order of their values, so that folds and draws of the noise do not depend on the order of the table.
    rows = rows[np.lexsort([values[feature.name][rows] for feature in sorted((own, *parents), key=attrgetter("name"))])]
    given, seen = {name: column[rows] for name, column in values.items()}, values[own.name][rows]
    choices = np.unique(seen) if own.levels or np.isin(seen, (0, 1)).all() else None
    if mean is not None or choices is None:
        predict = mean or _regression(table, parents, given, seen.astype(np.float64), boosted, False)
        residuals = seen - predict(given, len(rows))
        negative_share = np.searchsorted(np.sort(residuals), residuals - seen).mean() / len(rows)
        is_nonnegative = bool(mean is None and seen.min() >= 0 and negative_share > _MAX_NEGATIVE_SHARE)
        predict = _offset_censoring(predict, residuals) if is_nonnegative else predict
        return Equation(predict, None, lambda random, count: random.choice(residuals, count), is_nonnegative)
    models = [_regression(table, parents, given, 1.0 * (seen == choice), boosted, True) for choice in choices]

    def chances(values: Values, count: int) -> Floats:
        found = np.array([model(values, count) for model in models]) + 1e-12
        return found / found.sum(axis=0)

    return Equation(chances, choices, lambda random, count: random.random(count))


def _offset_censoring(predict: Callable[[Values, int], Floats], residuals: Floats) -> Callable[[Values, int], Floats]:
    """Lower each prediction so that, with noise added and the sum censored at 0, its mean stays as predicted."""
    descending = np.sort(residuals)[::-1]
    locations = -descending
    censored_means = (descending.cumsum() + locations * np.arange(1, len(locations) + 1)) / len(locations)

    def predict_location(values: Values, count: int) -> Floats:
        means = predict(values, count)
        return np.where(means < censored_means[-1], np.interp(means, censored_means, locations), means)

    return predict_location


def known(feature: Feature, values: Array) -> Array:
    return values > 0 if feature.kind == "category" else np.isfinite(values)


def _regression(
    table: Table, parents: list[Feature], given: Values, response: Floats, boosted: bool, binary: bool
) -> Callable[[Values, int], Floats]:
    ones = np.ones(len(response))
    if not parents or not np.ptp(response):
        return lambda _, count: np.full(count, response.mean())
    scales = {one.name: (given[one.name].mean(), given[one.name].std() or 1) for one in parents}

    def columns(values: Values) -> Floats:
        return np.vstack(
            [
                values[one.name] == np.arange(2, len(one.levels) + 1)[:, None]
                if one.levels
                else (values[one.name] - scales[one.name][0]) / scales[one.name][1]
                for one in parents
            ],
            dtype=np.float64,
        )

    def trees(response: Floats) -> Callable[[Values, int], Floats]:
        encoder = fit_encoder(
            table, [one.name for one in parents], [one.name for one in parents if one.kind == "category"]
        )[0]
        features = encoder.binned([given[one.name] for one in parents], len(ones))
        keys = np.arange(len(ones))
        model = Lesson(features, response, ones, keys, False, 0).cross_fit(fold := folds(keys, 3, "equation"))
        helped = Sample(ones).mean((response - response.mean()) ** 2 - (response - model.at(features, fold)) ** 2)
        if not binary and helped.low <= 0:
            return lambda _, count: np.zeros(count)
        return lambda values, count: model.predict(encoder.binned([values[one.name] for one in parents], count))

    if binary and boosted:
        return trees(response)
    if binary:
        odds = logistic(columns(given), response > 0, ones).coefficients
        return lambda values, _: expit(odds @ with_constant(columns(values)))
    # Trees learn only what the line leaves, since an intervention reaches where rows are few.
    line = LeastSquares.of(with_constant(columns(given)), response, ones)
    rest = trees(line.residual) if boosted else lambda *_: 0.0
    return lambda values, count: line.coefficients @ with_constant(columns(values)) + rest(values, count)
