"""`debias_feedback`: each item's mean click or rating, as if users and items had met at random."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from whylift.arrays import Integers
from whylift.attribution.catalog import Catalog
from whylift.attribution.exposure_weights import compute_logged_weights, fit_weights
from whylift.attribution.ids import ids_in, numbered, positions
from whylift.attribution.item_scores import (
    WeightedFeedback,
    compute_user_offsets,
    estimate_item_scores,
    estimate_overall_mean,
)
from whylift.attribution.propensities import read_propensity, validate_per_exposure
from whylift.data.encoding import fit_encoder
from whylift.data.identifiers import find_identifier_columns, warn_of_skipped_columns
from whylift.data.outcomes import finite_numbers
from whylift.data.roles import Names, expand, name_list
from whylift.data.study import refuse_rows
from whylift.data.table import Data, as_table, table_of
from whylift.errors import InputError, quoted
from whylift.estimate import Estimate, critical_value
from whylift.hashing import fixed_seed
from whylift.parallel import threads
from whylift.trees.bins import Binned

_MIN_ROWS = 100
_MIN_USERS = 10


@dataclass(frozen=True, repr=False)
class Feedback:
    scores: Any  # a table: the item, score, se, low, high, naive and exposures; the highest first
    mean: Estimate  # over all users, and all items that can be shown
    naive_mean: float
    notes: list[str]

    def __repr__(self) -> str:
        said = f"With random exposure the mean would be {self.mean}; as logged it is {self.naive_mean:.4g}."
        return "\n".join([said, *(f"Note: {note}" for note in self.notes)])


def debias_feedback(
    exposures: Data,
    *,
    user: str,
    item: str,
    feedback: str,
    propensity: str | None = None,
    groups: Names = None,
    items: Data = None,
    users: Data = None,
    features: Names = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
) -> Feedback:
    """Estimate each item's mean feedback, had every user been shown it.

    Parameters
    ----------
    exposures : table or path
        One row for each item shown to a user.
    user, item : str
        The id columns.
    feedback : str
        A numeric column, such as a click or a rating.
    propensity : str, optional
        The column with the probability that this exposure showed this item, as in `attribute`. Over all items it sums
        to 1. By default it is learned from `groups`, `features` and the user's other exposures.
    groups : str or list of str, optional
        Columns of `exposures` or `items`. Scores are shrunk toward their groups' means.
    items : table or path, optional
        One row for each item. An item without exposures gets its groups' score.
    users : table or path, optional
        One row for each user. It requires `features`.
    features : str or list of str, optional
        Columns of `users` that predict feedback or exposure.
    n_jobs : int, optional
        The number of threads. By default, all cores.
    random_state : int, default 0
        The seed of the folds.

    Returns
    -------
    Feedback
        `scores` has each item's estimate with its 95% interval, and `mean` the mean over users and items.

    Examples
    --------
    >>> feed = wl.datasets.simulate_feed(3_000, items=200)
    >>> result = wl.debias_feedback(feed.exposures, user="user", item="item", feedback="liked", groups="category")
    """
    seed = fixed_seed(random_state)
    with threads(n_jobs):
        table = as_table(exposures, [user, item, feedback])
        catalog, item_index = Catalog.of(table, None if items is None else as_table(items, [item]), item)
        user = table.find(user, "user")
        user_ids = ids_in(table, user)
        feedback = table.find(feedback, "feedback")
        values = finite_numbers(table, feedback, "feedback")
        is_missing = np.isnan(values)
        fix = "If blank means no click, fill in 0; otherwise remove those rows."
        refuse_rows(is_missing & (is_missing.mean() > 0.02), feedback, None, fix)
        is_usable = (item_index >= 0) & user_ids.is_not_null().to_numpy() & ~is_missing
        distinct_users, user_index = numbered(user_ids.filter(is_usable))
        item_index = item_index[is_usable]
        values = values[is_usable]
        if len(values) < _MIN_ROWS or len(distinct_users) < _MIN_USERS or not np.ptp(values):
            raise InputError(
                f"{quoted(feedback)} must vary, over at least {_MIN_ROWS} rows and {_MIN_USERS} users. Add rows."
            )
        levels = [catalog.grouping(name) for name in name_list(groups)]
        profiles = _read_profiles(users, user, features, distinct_users)
        # Samples and permutations go by row index, so a canonical order makes them independent of the input's.
        order = np.lexsort((values, user_index * np.int64(len(catalog)) + item_index))
        user_index, item_index, values = user_index[order], item_index[order], values[order]
        if propensity:
            probabilities = read_propensity(table, propensity, is_usable)[is_usable][order]
            validate_per_exposure(propensity, user_index, probabilities, len(catalog))
            weight = compute_logged_weights(user_index, probabilities)
        else:
            weight = fit_weights(user_index, item_index, levels, profiles, seed)
        rows = WeightedFeedback(user_index, item_index, values, weight)
        offset = compute_user_offsets(rows, _add_activity(profiles, user_index), seed)
        score, variance = estimate_item_scores(rows, offset, [*levels, catalog.items])
        mean = estimate_overall_mean(rows, offset)
    exposure_counts = np.bincount(item_index, minlength=len(catalog))
    score = score.clip(values.min(), values.max())
    se = np.sqrt(variance)
    margin = critical_value(0.95) * se
    columns = {
        "score": score,
        "se": se,
        "low": score - margin,
        "high": score + margin,
        "naive": np.bincount(item_index, values, len(catalog)) / np.where(exposure_counts, exposure_counts, np.nan),
        "exposures": exposure_counts,
    }
    id_column = catalog.ids.name + "_" * (catalog.ids.name in columns)
    frame = pl.DataFrame({id_column: catalog.ids, **columns}, nan_to_null=True)
    frame = frame.sort("score", descending=True, maintain_order=True)
    excluded_count = table.rows - len(values)
    notes = [f"{excluded_count:,} rows lack a user, an item or feedback, and are left out."] if excluded_count else []
    return Feedback(table.like_source(frame), mean, float(values.mean()), notes)


def _read_profiles(users: Data, user: str, features: Names, user_ids: pl.Series) -> Binned | None:
    """One row of `features` for each of `user_ids`."""
    if users is None or features is None:
        if users is not None or features is not None:
            raise InputError(
                "Give users and features together: a table with a row for each user, and its columns to use."
            )
        return None
    table = as_table(users, [user])
    user = table.find(user, "user")
    ids = ids_in(table, user)
    if ids.is_duplicated().any():
        raise InputError(
            f"The user {quoted(ids.filter(ids.is_duplicated())[0])} has two rows in the table of users. Keep one."
        )
    rows = positions([user_ids], [ids])
    if (rows < 0).any():
        raise InputError(f"The user {quoted(user_ids[int(rows.argmin())])} is not in the table of users. Add a row.")
    names = expand(name_list(features), table.names, "feature", {user: ""})
    warn_of_skipped_columns(skipped := find_identifier_columns(table, names), stacklevel=4)
    return fit_encoder(table, [name for name in names if name not in skipped], (), rows)[1]


def _add_activity(profiles: Binned | None, user_index: Integers) -> Binned:
    """Append the logarithm of each user's exposure count as a feature."""
    activity = fit_encoder(table_of({"activity": np.log(np.bincount(user_index))}), ["activity"], ())[1]
    return activity if profiles is None else profiles.joined(activity)
