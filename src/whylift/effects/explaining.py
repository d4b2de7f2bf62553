"""Why a unit has the effect that a model predicts for it. These describe the model, and need no training rows."""

from collections.abc import Callable

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.data.encoding import Encoder
from whylift.parallel import each, spans
from whylift.trees.bins import Binned

Effect = Callable[[Binned], Floats]
_ORDERS, _TYPICAL_ROWS, _MOST_POINTS, _SPAN = 32, 256, 24, 8192


def typical_rows(encoder: Encoder, count: int) -> Binned:
    """Made-up rows in which each feature is spread evenly over its training values, apart from the others."""
    random, shares = np.random.default_rng(0), encoder.layout.shares
    ranks = (random.permuted(np.tile(np.arange(count), (len(shares), 1)), axis=1) + 0.5) / count
    return encoder.at_codes(
        np.column_stack([np.searchsorted(own.cumsum(), rank) for own, rank in zip(shares, ranks, strict=True)])
    )


def contributions(
    effect: Effect, encoder: Encoder, features: Binned, importances: Floats, most: int | None = None
) -> tuple[float, Floats]:
    """The typical effect, and each feature's Shapley value for each row. Together they sum to the row's effect.

    Each of some typical rows is turned into the row, a feature at a time, in an order or its reverse.
    Beyond the `most` important, features stay as the row has them and get nothing, so the sum falls short.
    """
    typical, random = typical_rows(encoder, _ORDERS), np.random.default_rng(1)
    starts, players = effect(typical), np.flatnonzero(importances > 0)
    if partly := most is not None and len(players) > most:
        players = np.argsort(-importances, kind="stable")[:most]
    orders = [
        order for _ in range(_ORDERS // 2) for once in [random.permutation(players)] for order in (once, once[::-1])
    ]

    def of_span(span: slice) -> Floats:
        part = features.take(span)
        found, ends, rows = np.zeros((len(part), len(importances))), effect(part), len(part)
        # Steps in one prediction, whose set-up few rows cannot repay.
        together = max(1, min(_SPAN // rows, len(players)))
        repeated = part.take(np.tile(np.arange(rows), together))
        for at, order in enumerate(orders):
            mixed, before = typical.take(np.full(len(part), at)), np.full(len(part), starts[at])
            if partly:
                mixed = part.take(np.arange(rows))
                for feature in players.tolist():
                    mixed.copy_feature(feature, typical.take(slice(at, at + 1)))
                before = effect(mixed)
            for steps in (order[first : first + together] for first in range(0, len(order), together)):
                stacked = mixed.take(np.tile(np.arange(rows), len(steps)))
                for step, feature in enumerate(steps):
                    later = slice(step * rows, len(stacked))
                    stacked.take(later).copy_feature(feature, repeated.take(later))
                path = effect(stacked).reshape(len(steps), rows)
                found[:, steps] += np.diff(path, axis=0, prepend=before[None]).T
                mixed, before = stacked.take(slice(-rows, None)), path[-1]
            # A feature that matters for too few rows to have shown its importance.
            odd = np.flatnonzero(np.abs(ends - before) > 1e-12 * np.abs(ends))
            mixed, own, before = mixed.take(odd), part.take(odd), before[odd]
            for feature in np.flatnonzero(importances <= 0).tolist() if len(odd) else []:
                mixed.copy_feature(feature, own)
                found[odd, feature] += (after := effect(mixed)) - before
                before = after
        return found / _ORDERS

    return float(starts.mean()), np.vstack(
        [np.empty((0, len(importances))), *each(of_span, spans(len(features), _SPAN))]
    )


def along(effect: Effect, encoder: Encoder, feature: int, rows: Binned | None) -> tuple[Integers, Floats]:
    """Some of the feature's bins, and the rows' mean effect were they all in each."""
    rows, shares = typical_rows(encoder, _TYPICAL_ROWS) if rows is None else rows, encoder.layout.shares[feature]
    codes = np.flatnonzero(shares[1:]) + 1
    if encoder.layout.categorical[feature]:
        codes = codes[:_MOST_POINTS]
    elif len(codes) > _MOST_POINTS:
        ranks = shares[codes].cumsum() / shares[codes].sum()
        codes = codes[np.unique(np.searchsorted(ranks, np.linspace(0.02, 0.98, _MOST_POINTS)))]
    codes = np.append(codes, [0] * bool(shares[0])).astype(np.int64)
    moved, means = rows.take(np.arange(len(rows))), []
    for code in codes:
        moved.copy_feature(feature, encoder.at_codes(np.eye(len(encoder.features), dtype=np.int64)[[feature]] * code))
        means.append(effect(moved).mean())
    return codes, np.array(means)
