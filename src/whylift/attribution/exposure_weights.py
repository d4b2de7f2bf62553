"""Inverse propensity weights that make logged exposures represent every pair of a user and an item."""

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.attribution.catalog import Grouping
from whylift.data.encoding import fit_encoder
from whylift.data.table import table_of
from whylift.effects.learners import Lesson
from whylift.hashing import some_rows
from whylift.trees.bins import Binned

_MAX_TRAIN_ROWS = 200_000


def compute_logged_weights(user: Integers, propensity: Floats) -> Floats:
    """One over the expected count of each row's pair: the user's exposures times the per-exposure `propensity`."""
    return 1 / (np.bincount(user)[user] * propensity)


def fit_weights(user: Integers, item: Integers, levels: list[Grouping], profiles: Binned | None, seed: int) -> Floats:
    """Estimate the weights, up to a constant, by a classifier of logged pairs against pairs with permuted items."""
    row_count = len(user)
    sampled_rows = some_rows(row_count, _MAX_TRAIN_ROWS, seed)
    donor_rows = np.random.default_rng(seed % 2**63).permutation(sampled_rows)
    source_rows = np.concatenate([np.arange(row_count), sampled_rows])
    candidate_item = np.concatenate([item, item[donor_rows]])
    features = _build_pair_features(user, item, levels, source_rows, candidate_item)
    if profiles is not None:
        features = features.joined(profiles.take(user[source_rows]))
    train_rows = np.concatenate([sampled_rows, row_count + np.arange(len(sampled_rows))])
    is_logged = 1.0 * (train_rows < row_count)
    task = Lesson(
        features.take(train_rows), is_logged, np.ones(len(train_rows)), user[source_rows[train_rows]], True, seed
    )
    probability = task.learn().predict(features.take(slice(row_count))).clip(0.01, 0.99)
    density_ratio = probability / (1 - probability)
    return compute_logged_weights(user, density_ratio * np.bincount(item)[item] / row_count)


def _build_pair_features(
    user: Integers, item: Integers, levels: list[Grouping], source_rows: Integers, candidate_item: Integers
) -> Binned:
    """Describe each of the `source_rows` with `candidate_item` in place of its item."""
    pair_user = user[source_rows]
    activity = np.bincount(user)[pair_user]
    columns = {"popularity": np.bincount(item)[candidate_item], "activity": activity}
    for index, level in enumerate(levels):
        group = level.of_item[item]
        candidate_group = level.of_item[candidate_item]
        cells, cell_counts = np.unique(user * np.int64(len(level)) + group, return_counts=True)
        candidate_cell = pair_user * np.int64(len(level)) + candidate_group
        cell_index = np.searchsorted(cells, candidate_cell).clip(max=len(cells) - 1)
        other_count = cell_counts[cell_index] * (cells[cell_index] == candidate_cell)
        other_count -= candidate_group == group[source_rows]
        overall_share = (np.bincount(group) / len(group))[candidate_group]
        # The group's share of the user's other exposures, relative to its share of all exposures.
        columns[f"affinity {index}"] = np.log((other_count + 2 * overall_share) / (activity + 1) / overall_share)
        columns[f"group {index}"] = candidate_group
    categorical = [name for name in columns if name.startswith("group")]
    return fit_encoder(table_of(columns), list(columns), categorical)[1]
