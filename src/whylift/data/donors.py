"""For each control of a panel, a treated unit whose window of periods it is given."""

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.hashing import folds, sample_keys, uniform
from whylift.trees.bins import Binned
from whylift.trees.boosting import cross_fit, out_of_fold
from whylift.trees.growing import Limits
from whylift.trees.losses import Target
from whylift.trees.rounds import Schedule

MIN_MATCHED_DONORS = 50
_MAX_TRAINING_DONORS = 20_000
_FOLD_COUNT = 2
_NEIGHBOR_COUNT = 5  # on each side
_SCHEDULE = Schedule(Limits(4, 10, least_gain=8.0), rate=0.3, rounds=100, split_toll=6.0, derives_features=True)


def draw_donors(unit_count: int, donors: Integers, seed: int) -> Integers:
    """One of `donors` at random for each unit."""
    return donors[(uniform(np.arange(unit_count), "window", seed) * len(donors)).astype(np.int64)]


def match_donors(features: Binned, start: Integers, donors: Integers, seed: int) -> Integers:
    """For each unit, a random donor among those whose features predict a similar start (predictive mean matching).

    Where the order of a rollout depends on the features, controls then span the same periods as the treated units
    that they resemble.
    """
    prediction = _predict_start(features, start, donors, seed)
    donors = donors[np.argsort(prediction[donors], kind="stable")]
    low = (np.searchsorted(prediction[donors], prediction, side="left") - _NEIGHBOR_COUNT).clip(0)
    high = (np.searchsorted(prediction[donors], prediction, side="right") + _NEIGHBOR_COUNT).clip(max=len(donors))
    return donors[low + (uniform(np.arange(len(start)), "window", seed) * (high - low)).astype(np.int64)]


def _predict_start(features: Binned, start: Integers, donors: Integers, seed: int) -> Floats:
    weight = np.zeros(len(start))
    weight[donors[sample_keys(donors, _MAX_TRAINING_DONORS, seed)]] = 1
    fold = folds(np.arange(len(start)), _FOLD_COUNT, "start", seed)
    boosters = cross_fit(features, Target.squared(weight * start, weight), _SCHEDULE, fold, _FOLD_COUNT, seed)
    return out_of_fold(boosters, features, fold)
