"""The estimate in a leaf that holds rows of a trial and of a log, and the splits that go with it.

With u the mean of the trial's scores, s² its variance and o the log's estimate, the log's weight is
k = s² / (s² + (o - u)²). The fused estimate (1 - k) u + k o has a squared error of about (1 - k) s².
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from whylift.arrays import Array, Floats
from whylift.designs.evidence import Evidence
from whylift.trees.compiling import helper, integer, kernel, reads, writes
from whylift.trees.criteria import Criterion, criterion
from whylift.trees.histogram import on_grid
from whylift.trees.tree import Tree

Method = Literal["fast", "st", "ht", "sf"]
METHODS = get_args(Method)
_FAST, _ST, _HT, _SF = range(4)
_COUNT, _TRIAL_ROWS, _WEIGHT, _SQUARED_WEIGHT, _SUM, _SQUARES, _LOG_WEIGHT, _LOG_SUM = range(8)
_LEAST_HONEST_ROWS = 3


@dataclass(frozen=True)
class Leaves:
    method: int
    centre: float
    scale: float

    @classmethod
    def of(cls, method: str, trial: Evidence, log: Evidence, contrast: int) -> tuple[Leaves, Array]:
        """And the statistics of the trial's rows and then the log's. Rows of other arms have a count of 0."""
        treatment, response = trial.residuals(contrast)
        own = treatment != 0
        # The pseudo-outcome, with the outcome's mean removed and the odds being those between these two arms.
        pair = trial.propensity[:, contrast + 1] + trial.propensity[:, 0]
        weight, scores = trial.sample.weight * own, trial.plug_in[:, contrast, 0].astype(np.float64)
        scores += pair * trial.leverage(contrast) * trial.residual[:, 0]
        centre = float(np.average(scores, weights=weight))
        scale = float(np.sqrt(np.average((scores - centre) ** 2, weights=weight))) or 1.0
        scores = (scores - centre) / scale
        first = on_grid(own, weight, weight**2, weight * scores, weight * scores**2, 0 * weight, 0 * weight)
        first[:, _COUNT] = own

        # The log's estimate is a slope of residuals, which stays steady where its overlap is poor.
        treatment, response = log.residuals(contrast)
        second, weight = np.zeros((len(log), first.shape[1]), np.float32), log.sample.weight * treatment
        second[:, _COUNT] = treatment != 0
        weight *= second[:, _COUNT].sum() / (weight @ treatment)
        second[:, _LOG_WEIGHT:] = on_grid(weight * treatment, weight * (response - centre * treatment) / scale)[:, 1:3]
        return cls(METHODS.index(method), centre, scale), np.vstack([first, second])

    def criterion(self, least_rows: int) -> Criterion:
        return Criterion(_score, np.array([self.method, least_rows], np.float64), noise=1.0)

    def values(self, tree: Tree, totals: Floats, whole: Floats) -> Floats:
        """Each node's effect and the log's weight. A node with too few honest rows takes its parent's."""
        enough, totals = totals[:, _COUNT if self.method == _SF else _TRIAL_ROWS] >= _LEAST_HONEST_ROWS, totals.copy()
        if not enough[0]:
            totals[0] = whole
        for node in np.flatnonzero(tree.splits):
            for child in (tree.child[node], tree.child[node] + 1):
                if not enough[child]:
                    totals[child] = totals[node]
        _estimate_all(totals, self.method, values := np.empty((len(totals), 2)))
        return values * [self.scale, 1] + [self.centre, 0]


@helper
def _estimate(total: Floats, method: int) -> tuple[float, float, float, float]:
    """The estimate, the log's weight, and the trial's mean and its variance."""
    weight, log_weight = max(total[_WEIGHT], 1e-9), max(total[_LOG_WEIGHT], 1e-9)
    trial, log = total[_SUM] / weight, total[_LOG_SUM] / log_weight
    effective_rows = weight**2 / max(total[_SQUARED_WEIGHT], 1e-9)
    variance = max(total[_SQUARES] / weight - trial**2, 0.0) / max(effective_rows - 1, 1e-9)
    share = 0.0
    if method == _SF:
        share = log_weight / (weight + log_weight)
    elif method != _HT and total[_COUNT] > total[_TRIAL_ROWS]:
        share = variance / (variance + (log - trial) ** 2 + 1e-18)
    return trial + share * (log - trial), share, trial, variance


@kernel(reads("float64", 2), integer, writes("float64", 2))
def _estimate_all(totals: Floats, method: int, out: Floats) -> None:
    for node in range(len(totals)):
        out[node, 0], out[node, 1], _, _ = _estimate(totals[node], method)


@criterion
def _score(totals: Floats, count: int, settings: Floats, scores: Floats, values: Floats) -> None:
    """Up to a constant, minus the squared error of the node's estimate on new rows (Athey and Imbens 2016)."""
    method, least_rows = int(settings[0]), settings[1]
    for node in range(count):
        total = totals[node]
        estimate, share, trial, variance = _estimate(total, _HT if method == _ST else method)
        values[node] = estimate
        if method == _SF:
            scores[node] = (total[_WEIGHT] + total[_LOG_WEIGHT]) * estimate**2
        elif total[_TRIAL_ROWS] >= least_rows:
            scores[node] = total[_WEIGHT] * (estimate * (2 * trial - estimate) - 2 * (1 - share) * variance)
        else:
            scores[node] = -np.inf
