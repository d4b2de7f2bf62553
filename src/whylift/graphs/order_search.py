"""Search over causal orders (Andrews et al. 2023; Wienöbst, Henckel and Weichwald 2025).

Each variable chooses among a few candidates, which grow until no earlier variable at all would help it.
"""

import numpy as np
from scipy.sparse import csgraph

from whylift.arrays import Floats, Integers, Mask
from whylift.graphs.knowledge import Constraints
from whylift.graphs.misfit import workspace
from whylift.graphs.reordering import FITS, LISTS, kick, refit_all, sweep
from whylift.graphs.scorer import MOST_PARENTS, Scorer
from whylift.hashing import scramble
from whylift.parallel import each, spans

Parents = list[list[int]]
_STRONGEST, _CLOSEST, _NEWCOMERS = 6, 20, 3  # candidates by their gain alone, given all others, and given the parents
_TUCKS, _LEAST_KICKS, _MOST_ROUNDS, _PATIENCE, _MOST_FITS = 2, 60, 12, 2, 400_000_000


class Order:
    """A causal order with each variable's best parents."""

    def __init__(self, scorer: Scorer, order: Integers, near: Mask, seed: int = 0) -> None:
        size = len(scorer)
        self.scorer, self.near, self.order = scorer, near, order.astype(np.int32)
        self.place, self.families = (
            np.argsort(order).astype(np.int32),
            np.zeros((2 * size + 2, MOST_PARENTS + 1), np.int32),
        )
        self.scores, self.state = np.zeros(2 * size + 2), np.array([seed % 2**63, 0, 0, 0], np.uint64)
        slots = 1 << (min(15, 8 + size // 3) if scorer.moments else min(20, 9 + size // 3))
        lots = scramble(np.arange(2 * size), "families").reshape(2, size)
        self._memory = (lots, np.zeros(slots, np.uint64), np.empty(slots))
        self._lists, self._work = np.zeros((LISTS, size + 1), np.int32), workspace(scorer.model)
        self._relist()

    def _relist(self) -> None:
        rows, near = np.nonzero(self.near)
        starts = np.searchsorted(rows, np.arange(len(self.near) + 1))
        own = (self.order, self.place, self.families, self.scores, self._lists, self.state)
        self.search = (
            self.scorer.model,
            self._work,
            self.scorer.prices,
            starts.astype(np.int32),
            near.astype(np.int32),
            *self._memory,
            *own,
        )
        refit_all(self.scorer.misfit, self.search)

    @property
    def parents(self) -> Parents:
        return [sorted(row[1 : 1 + row[0]]) for row in self.families[: len(self.order)].tolist()]

    @property
    def score(self) -> float:
        return float(self.scores[: len(self.order)].sum())

    def widen(self) -> bool:
        """Add the earlier variables that would help most, co-parents and grandparents. Whether any would help."""
        parents, new, helped = self.parents, np.zeros_like(self.near), []
        is_exogenous = (self.scorer.prices == np.inf).all(axis=1)  # such a variable can always move earlier

        def of_span(span: slice) -> None:
            work = workspace(self.scorer.model)
            for child in range(span.start, span.stop):
                is_earlier = (self.place < self.place[child]) | is_exogenous
                others = np.flatnonzero(is_earlier & ~self.near[child] & (self.scorer.prices[child] < np.inf))
                net = self.scorer.gains(child, parents[child], others, work) - self.scorer.prices[child, others]
                best = np.argsort(-net)[:_NEWCOMERS]
                new[child, others[best[net[best] > 0]]] = True
                helped.extend(best[net[best] > 0])

        each(of_span, spans(len(parents), 16))
        for child, own in enumerate(parents):
            new[np.array(own, int)[:, None], own] = True
            new[child, [first for one in own for first in parents[one]]] = True
        np.fill_diagonal(new, False)
        self.near = self.near | new | new.T
        self._relist()
        return bool(helped)


def search_orders(scorer: Scorer, constraints: Constraints, seed: int) -> tuple[Parents, list[str]]:
    """The best graph found, and notes on any limit that it met."""
    size, random = len(scorer), np.random.default_rng(seed % 2**63)
    found = Order(scorer, constraints.sorted(_along_a_tree(scorer.alone)), _first_candidates(scorer, constraints), seed)

    def settle() -> None:
        for span in spans(size, 256):  # in short calls, so that Ctrl-C is heard
            sweep(scorer.misfit, found.search, np.arange(span.start, span.stop))

    settle()
    for _ in range(3):
        helped = found.widen()
        settle()
        if not helped:
            break
    idle = 0
    for _ in range(_MOST_ROUNDS):
        before, kicked = found.score, np.resize(random.permutation(size), max(size, min(_LEAST_KICKS, 4 * size)))
        for span in spans(len(kicked), 64):
            if found.state[FITS] < _MOST_FITS:
                kick(scorer.misfit, found.search, kicked[span], _TUCKS)
        if found.score < before - 1e-3:
            found.widen()
        settle()
        if (idle := idle + 1 if found.score > before - 1e-3 else 0) >= _PATIENCE:
            break
    notes = [f"The search stopped at its limit of {_MOST_FITS:,} fits. Name fewer columns, or raise --penalty."] * bool(
        found.state[FITS] >= _MOST_FITS
    )
    full = f"Some variables reached the limit of {MOST_PARENTS} parents, and may have more."
    return found.parents, notes + [full] * bool(found.families[:size, 0].max() >= MOST_PARENTS)


def parents_in(order: Integers, scorer: Scorer, near: Mask | None = None) -> Parents:
    return Order(scorer, order, ~np.eye(len(scorer), dtype=bool) if near is None else near).parents


def _along_a_tree(gains: Floats) -> Integers:
    """An order in which each variable follows one that predicts it well."""
    strength = np.maximum(gains, gains.T)
    kept = _top(strength, 4) & (strength > 0)
    tree = csgraph.minimum_spanning_tree(np.where(kept, 1 / (1 + strength.clip(0)), 0))
    order, parts = [], csgraph.connected_components(tree, directed=False)[1]
    for root in np.unique(parts, return_index=True)[1]:
        order.append(
            csgraph.breadth_first_order(tree, root, directed=False, return_predecessors=False)
            if (parts == parts[root]).sum() > 1
            else [root]
        )
    return np.concatenate(order)


def _first_candidates(scorer: Scorer, constraints: Constraints) -> Mask:
    near = _top(np.where(scorer.prices < np.inf, scorer.alone, -np.inf), _STRONGEST) & (
        scorer.alone > 0.5 * scorer.prices
    )
    if (moments := scorer.moments) is not None:
        columns = len(moments.correlations)
        precision = np.linalg.inv(
            moments.correlations + (1e-6 if 2 * columns < moments.rows else 0.1) * np.eye(columns)
        )
        partial = moments.rows * moments.strengths(
            precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
        )
        np.fill_diagonal(partial, 0)
        near |= _top(partial, _CLOSEST) & (partial > 0.5 * scorer.prices)
    near |= constraints.favoured
    return near | near.T


def _top(values: Floats, count: int) -> Mask:
    """The highest of each row, with any that tie."""
    at = max(0, values.shape[1] - count)
    return values >= np.partition(values, at, axis=1)[:, at, None]
