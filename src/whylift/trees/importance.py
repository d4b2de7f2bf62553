"""How much a prediction depends on each feature."""

from collections.abc import Callable, Collection

import numpy as np

from whylift.arrays import Floats
from whylift.trees.bins import Binned

_ROWS, _TOGETHER = 600, 25  # features shuffled in one prediction


def shuffling_importances(
    predict: Callable[[Binned], Floats], features: Binned, used: Collection[int], seed: int
) -> Floats:
    """Half the mean squared change in the prediction when a feature is shuffled: its total Sobol index."""
    many_levels = np.flatnonzero(features.layout.level_counts).tolist()
    features = features.gather_sample(_ROWS, seed)
    rows = np.arange(_ROWS) % len(features)
    sample = features.take(rows)
    changed, other = sorted({*used, *many_levels}), features.take(np.roll(rows, 1))
    usual, importances = predict(sample), np.zeros(features.codes.shape[1])
    for batch in (changed[first : first + _TOGETHER] for first in range(0, len(changed), _TOGETHER)):
        shuffled = features.take(np.tile(rows, len(batch)))
        for at, feature in enumerate(batch):
            shuffled.take(slice(at * _ROWS, (at + 1) * _ROWS)).copy_feature(feature, other)
        moves = predict(shuffled).reshape(len(batch), _ROWS) - usual
        importances[batch] = np.mean(np.where(np.abs(moves) > 1e-12 * np.abs(usual), moves, 0) ** 2, axis=1) / 2
    return importances
