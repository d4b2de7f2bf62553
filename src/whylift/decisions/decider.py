"""What the models that decide, rather than predict effects, share."""

import warnings
from typing import Any, ClassVar

import numpy as np
import polars as pl

from whylift.arrays import Array, Integers
from whylift.data.arms import Arms
from whylift.data.table import Data, Table, as_table
from whylift.effects.scoring_model import ScoringModel, count_missing_rows, format_missing_warnings
from whylift.parallel import threads


class Decider(ScoringModel):
    _answer: ClassVar[str] = "recommended"  # the column that `predict` gives
    all_arms_: Arms

    def decide(self, X: Data) -> Any:
        """A table with each row's decision and the figures behind it."""
        table, frame = self._decided(X)
        return table.like_source(frame, same_rows=True)

    def predict(self, X: Data) -> Array:
        """Each row's decision."""
        return self._decided(X)[1][self._answer].to_numpy()

    def decisions(self, table: Table) -> tuple[Integers, list[pl.Series]]:
        """Each row's arm by position, and further columns."""
        raise NotImplementedError

    def columns(self, table: Table) -> tuple[Integers, list[pl.Series]]:
        choice, more = self.decisions(table)
        return choice, [*more, recommended(self.all_arms_, choice)]

    def _decided(self, X: Data) -> tuple[Table, pl.DataFrame]:
        self._require_fitted()
        with threads(self.n_jobs):
            table = as_table(X, self.encoder_.names)
            missing_masks = self.find_missing_features(table, self.encoder_.encode(table))
            for message in format_missing_warnings(count_missing_rows(missing_masks), table.rows):
                warnings.warn(message, stacklevel=3)
            return table, pl.DataFrame(self.columns(table)[1])


def recommended(arms: Arms, choice: Integers, name: str = "recommended") -> pl.Series:
    return pl.Series(name, arms.all, strict=False)[np.asarray(choice, np.int64)]
