"""Honest trees whose leaves shrink a trial's estimate toward a log's (Gu et al. 2023), and their baselines."""

from dataclasses import dataclass, replace

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.data.roles import Names
from whylift.data.table import Data
from whylift.designs.evidence import Evidence, Log
from whylift.effects.base import squeezed
from whylift.effects.beside_log import TrialModel
from whylift.effects.fused_leaves import METHODS, Leaves, Method
from whylift.errors import require_one_of, whole_number
from whylift.hashing import fixed_seed, seed_for, uniform
from whylift.parallel import each, spans, threads
from whylift.progress import stage
from whylift.trees.bagging import HonestTree, grow_honest_trees
from whylift.trees.bins import Binned
from whylift.trees.growing import Block, Grower, Limits, Search
from whylift.trees.importance import shuffling_importances
from whylift.trees.tree import Ensemble


@dataclass(frozen=True)
class FusedTrees:
    trees: Ensemble  # each node holds its effect, and the weight that the log has in it
    importances: Floats

    def predict(self, features: Binned) -> Floats:
        return self.means(features)[:, 0]

    def means(self, features: Binned) -> Floats:
        sums = each(lambda span: self.trees.sum(features.codes[span]), spans(len(features)))
        return np.concatenate([np.empty((0, 2)), *sums]) / len(self.trees)


@dataclass(frozen=True)
class _Rows:
    """The trial's rows, and then the log's."""

    features: Binned
    statistics: Floats
    keys: Integers

    def block(self, rows: Integers) -> Block:
        return Block(self.features.codes.take(rows, axis=0), self.statistics.take(rows, axis=0))


class FusedTree(TrialModel):
    """One honest tree on a log and a trial.

    `method` is "ht" (the trial alone), "sf" (both, pooled), "st" (the trial's splits, with each leaf shrunk toward
    the log as far as the two agree) or "fast" (such leaves, and splits that minimise their error).
    `min_samples_leaf` counts the trial's rows, or for "sf" all rows.
    """

    _quietens = False  # as published, and so that "ht" owes the log nothing

    def __init__(
        self,
        *,
        method: Method = "fast",
        min_samples_leaf: int | None = None,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.min_samples_leaf = min_samples_leaf
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def log_weight(self, X: Data) -> Floats:
        """The log's weight in each unit's effect, from 0 to 1, shaped as `predict` is."""
        with threads(self.n_jobs):
            return squeezed(self.details(self._encode(X))["log_weight"])

    def details(self, features: Binned) -> dict[str, Floats]:
        return {"log_weight": np.column_stack([part.means(features)[:, 1] for part in self.parts_])}

    def _fit_contrast(self, features: Binned, evidence: Evidence, contrast: int) -> FusedTrees:
        require_one_of("method", self.method, METHODS)
        stage(f"Learning who responds to {evidence.arms.treated[contrast]}")
        log: Log = self._log_of(evidence)
        leaves, statistics = Leaves.of(self.method, evidence, log.evidence, contrast)
        rows = _Rows(features, statistics[: len(features)], evidence.keys)
        if self.method != "ht":
            keys = np.concatenate([evidence.keys, log.evidence.keys])
            rows = _Rows(features.followed_by(log.features), statistics, keys)
        counted = int(np.count_nonzero(statistics[:, 0] if self.method == "sf" else statistics[: len(features), 0]))
        least = self._usual_leaf(counted) if self.min_samples_leaf is None else self.min_samples_leaf
        least, seed = whole_number("min_samples_leaf", least, 2), fixed_seed(self.random_state)
        trees = self._grow(rows, leaves, Limits(32, least), seed)
        whole = rows.statistics.sum(axis=0, dtype=np.float64)
        values = [leaves.values(tree.grown.tree, tree.totals, whole) for tree in trees]
        part = FusedTrees(Ensemble.of([tree.grown.tree for tree in trees], values), np.empty(0))
        return replace(part, importances=shuffling_importances(part.predict, features, part.trees.uses(), seed))

    def _usual_leaf(self, rows: int) -> int:
        return max(10, round(rows**0.62))

    def _grow(self, rows: _Rows, leaves: Leaves, limits: Limits, seed: int) -> list[HonestTree]:
        side, counts = uniform(rows.keys, "honest", seed) < 0.5, rows.statistics[:, 0] > 0
        own, other = (rows.block(np.flatnonzero(counts & half)) for half in (side, ~side))
        grower = Grower(rows.features.layout, limits, rows.statistics.shape[1])
        grown = grower.grow([own], leaves.criterion(limits.least_rows), Search(np.arange(own.codes.shape[1])))
        return [HonestTree(grown, grown.tree.totals(other.codes, other.statistics))]


class FusedForest(FusedTree):
    """The mean of many `FusedTree`s, each on a random half of the rows and of the features.

    With the default `method` it is rfFAST.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        method: Method = "fast",
        min_samples_leaf: int | None = None,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_estimators = n_estimators
        super().__init__(
            method=method,
            min_samples_leaf=min_samples_leaf,
            categorical=categorical,
            control=control,
            n_jobs=n_jobs,
            random_state=random_state,
        )

    def _usual_leaf(self, rows: int) -> int:
        return max(5, round((rows / 4) ** 0.5))

    def _grow(self, rows: _Rows, leaves: Leaves, limits: Limits, seed: int) -> list[HonestTree]:
        columns, count = np.arange(rows.features.codes.shape[1]), whole_number("n_estimators", self.n_estimators, 1)

        def search(number: int) -> Search:
            return Search(columns, seed=seed_for(seed, number)).thinned(max(10, len(columns) // 2))

        counts, criterion = rows.statistics[:, 0] > 0, leaves.criterion(limits.least_rows)
        layout = rows.features.layout
        return grow_honest_trees(layout, rows.block, rows.keys, counts, search, criterion, limits, count, seed)
