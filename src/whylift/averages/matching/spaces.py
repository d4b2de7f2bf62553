"""The ways in which two rows can be near."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers, Mask
from whylift.averages.matching.links import Space
from whylift.data.columns import Columns
from whylift.data.encoding import fit_encoder
from whylift.data.table import table_of
from whylift.designs.nuisance import fold_count, nuisance_schedule
from whylift.designs.regression import Logistic, combined, logistic
from whylift.hashing import folds
from whylift.trees.bins import Binned
from whylift.trees.boosting import cross_fit
from whylift.trees.losses import Target

_GRID = 2.0**20  # points are rounded to it, so that no order of summing can tip a tie
_MOST_BINS, _KEPT_BY_COARSENING = 8, 0.9


@dataclass(frozen=True)
class Units:
    """The rows of the two arms."""

    columns: Columns
    treated: Mask
    strata: Integers
    cluster: Integers | None
    seed: int

    def __len__(self) -> int:
        return len(self.treated)

    def take(self, rows: Integers) -> Units:
        cluster = None if self.cluster is None else self.cluster[rows]
        return Units(self.columns.take(rows), self.treated[rows], self.strata[rows], cluster, self.seed)

    @cached_property
    def linear(self) -> Logistic:
        return logistic(self.columns.independent, self.treated, np.ones(len(self)))

    @cached_property
    def binned(self) -> Binned:
        table = table_of({str(at): values for at, values in enumerate(self.columns.values)}, len(self))
        return fit_encoder(table, table.names, ())[1]

    def in_own_order(self, *more: Floats) -> Integers:
        """An order that the rows' contents set, so that random draws made from it ignore the table's."""
        keys = (self.strata, _key(np.rint(self.columns.values * _GRID)), self.treated, *more)
        frame = pl.DataFrame({str(at): key for at, key in enumerate(keys)}).with_row_index()
        return frame.sort(frame.columns[1:], maintain_order=True)["index"].cast(pl.Int64).to_numpy()

    def keys(self, order: Integers) -> Integers:
        """For folds of the rows in this order, which keep a cluster whole."""
        if self.cluster is None:
            return np.arange(len(order))
        _, first, cluster = np.unique(self.cluster[order], return_index=True, return_inverse=True)
        return first[cluster]

    @cached_property
    def boosted_log_odds(self) -> Floats:
        """The mean over the folds' models, so that equal rows get equal odds."""
        order, count = self.in_own_order(), fold_count(len(self))
        target, fold = (
            Target.binary(self.treated[order], np.ones(len(self))),
            folds(self.keys(order), count, "match", self.seed),
        )
        boosters = cross_fit(self.binned.take(order), target, nuisance_schedule(len(self)), fold, count, self.seed)
        return np.mean([booster.predict(self.binned) for booster in boosters], axis=0)

    def by_odds(self, log_odds: Floats) -> Space:
        return Space(log_odds, self.strata, log_odds)

    def with_squares(self) -> Space:
        columns = np.vstack([self.columns.independent, self.columns.squares])
        return self.by_odds(logistic(columns, self.treated, np.ones(len(self))).log_odds)

    def mahalanobis(self, stress_on_odds: float = 0.0) -> Space:
        """By the covariance within the arms. The log odds may be a further dimension, stretched this much."""
        values, log_odds = self.columns.independent, self.linear.log_odds
        means = [values[:, side].mean(axis=1, keepdims=True) for side in (self.treated, ~self.treated)]
        within = values - np.where(self.treated, *means)
        variances, axes = np.linalg.eigh(within @ within.T / len(self))
        whitening = (axes * np.where(variances > 1e-9, variances, np.inf) ** -0.5) @ axes.T
        points = [combined(row, values) for row in whitening]
        points += [stress_on_odds * log_odds / (log_odds.std() + 1e-6)] * bool(stress_on_odds or not points)
        rounded = np.rint(np.array(points) * _GRID)
        return Space(_key(rounded), self.strata, log_odds, rounded.T / _GRID)

    def coarsened(self, bins: int | None, seeking: Mask) -> Space:
        """Cells of equal bins in every feature. By default the most bins that keep nine seekers in ten."""
        for count in [bins] if bins else range(_MOST_BINS, 1, -1):
            cell = self.strata
            for column, values in zip(self.columns.about, self.columns.values, strict=True):
                edges = [0.0] if column.binary else np.quantile(values, np.arange(1, count) / count, method="lower")
                cell = np.unique(cell * (count + 1) + np.searchsorted(edges, values), return_inverse=True)[1]
            mixed = (np.bincount(cell, self.treated) > 0) & (np.bincount(cell, ~self.treated) > 0)
            if mixed[cell[seeking]].mean() >= _KEPT_BY_COARSENING:
                break
        return Space(np.zeros(len(self)), cell, self.linear.log_odds)


def _key(whole_numbers: Floats) -> Floats:
    """One number for each row, which other contents all but never share."""
    return combined(1 + np.random.default_rng(0).random(len(whole_numbers)), whole_numbers)
