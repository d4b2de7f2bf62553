"""Nearest neighbours on many features, by a k-d tree over the distinct points."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from whylift.arrays import Floats, Integers
from whylift.averages.matching.line import nearest_on_line
from whylift.parallel import each, spans
from whylift.trees.compiling import flag, integer, kernel, reads, writes

_APART = 1e4  # the distance between strata, far beyond any within one
_MOST_CANDIDATES = 4_000_000  # held at once
_MOST_DIMENSIONS, _FEW_SEEKERS = 10, 5000


@dataclass(frozen=True)
class Points:
    """Sorted so that equal points lie together."""

    at: Floats  # (points, dimensions)
    strata: Integers
    log_odds: Floats

    def take(self, rows: Integers) -> Points:
        return Points(self.at[rows], self.strata[rows], self.log_odds[rows])

    @property
    def placed(self) -> Floats:
        return np.column_stack([self.at, self.strata * _APART])


def nearest_in_space(
    seekers: Points, pool: Points, starts: Integers, ratio: int, reuse: bool, caliper: float
) -> Integers:
    """As `nearest_on_line`. `starts` holds where each run of equal pool points begins, and last their number.

    The caliper is on the log odds. A seeker whose nearest few are all taken or out of it waits for a wider search.
    """
    distinct, used = pool.take(starts[:-1]), np.zeros(len(starts) - 1, np.int64)
    found, hardest_first = np.full((len(seekers.at), ratio), -1), np.argsort(-seekers.log_odds, kind="stable")
    for turn in range(1 if reuse else ratio):
        waiting, width = hardest_first, ratio if reuse and caliper == np.inf else max(16, ratio)
        while len(left := np.flatnonzero(used < np.diff(starts))):
            waiting = waiting[_within_reach(seekers.take(waiting), distinct.take(left), caliper)]
            if not len(waiting):
                break
            width = min(width, len(left))
            batch, later = np.split(waiting, [max(1, _MOST_CANDIDATES // width)])
            candidates = left[_query(distinct.take(left).placed, seekers.take(batch).placed, width)]
            elsewhere = distinct.strata[candidates] != seekers.strata[batch, None]
            too_far = np.abs(distinct.log_odds[candidates] - seekers.log_odds[batch, None]) > caliper
            _choose(batch, np.where(elsewhere | too_far, -1, candidates), starts, used, reuse, turn, found)
            short = found[batch, -1 if reuse else turn] < 0
            if reuse:  # a seeker that saw its whole stratum has all that it will get
                short &= ~elsewhere[:, -1] & (width < len(left))
            waiting, width = np.concatenate([batch[short], later]), width * (4 if short.any() else 1)
    return found


def _query(pool: Floats, seekers: Floats, count: int) -> Integers:
    if count == 1 and pool.shape[1] > _MOST_DIMENSIONS and len(seekers) <= _FEW_SEEKERS and not pool[:, -1].any():
        return _by_every_distance(pool, seekers)[:, None]
    tree = KDTree(pool, leafsize=32)
    return np.vstack(
        each(lambda span: tree.query(seekers[span], count)[1].reshape(-1, count), spans(len(seekers), 1024))
    )


def _by_every_distance(pool: Floats, seekers: Floats) -> Integers:
    """In many dimensions a tree visits most points, and a matrix product does that faster."""
    seekers = np.column_stack([-seekers, np.ones(len(seekers))])

    def of_span(span: slice) -> tuple[Integers, Floats]:
        own = np.column_stack([pool[span], np.square(pool[span]).sum(axis=1) / 2])
        nearest, least = np.empty(len(seekers), np.int64), np.empty(len(seekers))
        for some in spans(len(seekers), 32):
            excess = seekers[some] @ own.T  # half the squared distance, less the seeker's own part
            nearest[some] = excess.argmin(axis=1)
            least[some] = excess[np.arange(len(excess)), nearest[some]]
        return span.start + nearest, least

    nearest, least = map(np.array, zip(*each(of_span, spans(len(pool), 4096)), strict=True))
    return nearest[least.argmin(axis=0), np.arange(len(seekers))]


def _within_reach(seekers: Points, pool: Points, caliper: float) -> Integers:
    """Whether each seeker has anyone in its stratum and caliper."""
    own, other = (np.lexsort((side.log_odds, side.strata)) for side in (seekers, pool))
    found = nearest_on_line(
        seekers.log_odds[own], seekers.strata[own], pool.log_odds[other], pool.strata[other], 1, True, caliper
    )
    return (found[:, 0] >= 0)[np.argsort(own)]


@kernel(reads("int64"), reads("int64", 2), reads("int64"), writes("int64"), flag, integer, writes("int64", 2))
def _choose(
    seekers: Integers, candidates: Integers, starts: Integers, used: Integers, reuse: bool, turn: int, found: Integers
) -> None:
    stop = found.shape[1] if reuse else turn + 1
    for at in range(len(seekers)):
        slot = turn
        for point in candidates[at]:
            if point < 0:
                continue
            for member in range(starts[point] + used[point], starts[point + 1]):
                if slot == stop:
                    break
                found[seekers[at], slot] = member
                slot += 1
                used[point] += not reuse
