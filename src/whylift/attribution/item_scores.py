"""Item means from weighted exposures: a control variate for the user, then shrinkage through the item hierarchy."""

from dataclasses import dataclass

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.attribution.catalog import Grouping
from whylift.attribution.shrinking import shrunk
from whylift.designs.nuisance import fold_count
from whylift.effects.learners import Lesson
from whylift.estimate import Estimate, Sample
from whylift.hashing import folds
from whylift.trees.bins import Binned

_BACKFIT_ROUNDS = 6
_PRIOR_ROW_COUNT = 30  # the weight of the pooled variance against an item's own sample variance
_MIN_SCORE_MARGIN = 0.2  # from either end of the range, as a share of the mean's distance from it


@dataclass(frozen=True)
class WeightedFeedback:
    """One entry for each exposure. `weight` is its inverse propensity, up to a constant."""

    user: Integers
    item: Integers
    value: Floats
    weight: Floats


def compute_user_offsets(rows: WeightedFeedback, profiles: Binned, seed: int) -> Floats:
    """Predict each row's deviation from its item's mean, from the user's profile and other rows.

    The offsets average zero over users and never use the row's own value, so subtracting them adds no bias.
    """
    user, item = rows.user, rows.item
    row_counts = np.bincount(user)
    deviation = rows.value - rows.value.mean()
    # Leave-one-out item means, shrunk for rare items.
    deviation -= (np.bincount(item, deviation)[item] - deviation) / (np.bincount(item)[item] + 5)
    user_index = np.arange(len(row_counts))
    fold = folds(user_index, fold_count(len(user_index)), "user level", seed)
    precision = np.sqrt(row_counts / row_counts.mean())
    task = Lesson(profiles, np.bincount(user, deviation) / row_counts, precision, user_index, False, seed)
    predicted = task.cross_fit(fold).at(profiles, fold)[user]
    residual = deviation - predicted
    other_sum = np.bincount(user, residual)[user] - residual
    other_count = row_counts[user] - 1
    intraclass_correlation = residual @ other_sum / (residual**2 @ other_count + 1e-300)
    correlation = np.clip(intraclass_correlation, 0.0, 0.99)
    offset = predicted + correlation * other_sum / (1 + correlation * (other_count - 1))
    return offset - np.mean(np.bincount(user, offset) / row_counts)


def estimate_overall_mean(rows: WeightedFeedback, offset: Floats) -> Estimate:
    """The doubly robust mean over all users and items, with errors clustered by user."""
    share = rows.weight / rows.weight.sum()
    mean = share @ (rows.value - offset)
    row_counts = np.bincount(rows.user)
    influence = share * (rows.value - offset - mean) + offset / (row_counts[rows.user] * len(row_counts))
    return Sample(np.ones(len(share)), rows.user).linearised(mean, influence, share)


def estimate_item_scores(rows: WeightedFeedback, offset: Floats, levels: list[Grouping]) -> tuple[Floats, Floats]:
    """Posterior means and variances of the items, which are the last of `levels`."""
    item, item_count = rows.item, len(levels[-1])
    row_counts = np.bincount(item, minlength=item_count)
    # Truncate at the item's mean weight times the root of its row count (Ionides 2008).
    weight = np.minimum(rows.weight, np.bincount(item, rows.weight)[item] / np.sqrt(row_counts[item]))
    total_weight = np.bincount(item, weight, item_count)
    share = weight / total_weight[item]
    adjusted = rows.value - offset
    raw = np.bincount(item, share * adjusted, item_count)
    noise = _NoiseModel.from_rows(rows, share, adjusted - raw[item], item_count)
    score, variance = _shrink_through_levels(raw, noise, total_weight / total_weight.mean(), levels)
    # The offsets are centered on a sample of users, whose error every score shares.
    user_offsets = np.bincount(rows.user, offset) / np.bincount(rows.user)
    return score, variance + user_offsets.var() / len(user_offsets)


@dataclass(frozen=True)
class _NoiseModel:
    """The sampling variance of each item's weighted mean. A user's exposures to one item are one observation."""

    squared_shares: Floats  # one over each item's effective sample size; 0 without rows
    sandwich: Floats  # each item's robust variance, without a degrees-of-freedom correction
    low: float  # this and the next three describe the feedback of all rows
    high: float
    mean: float
    variance: float
    row_counts: Integers

    @classmethod
    def from_rows(cls, rows: WeightedFeedback, share: Floats, residual: Floats, item_count: int) -> _NoiseModel:
        cells, cell_index = np.unique(rows.user * np.int64(item_count) + rows.item, return_inverse=True)
        squared_shares, sandwich = (
            np.bincount(cells % item_count, np.bincount(cell_index, values) ** 2, item_count)
            for values in (share, share * residual)
        )
        value, row_counts = rows.value, np.bincount(rows.item, minlength=item_count)
        return cls(squared_shares, sandwich, value.min(), value.max(), value.mean(), value.var(), row_counts)

    def compute_variance_function(self, score: Floats) -> Floats:
        """The variance at each `score` relative to that at the mean: exact for clicks, and about flat for ratings."""
        min_score, max_score = (end + _MIN_SCORE_MARGIN * (self.mean - end) for end in (self.low, self.high))
        score = score.clip(min_score, max_score)
        return (score - self.low) * (self.high - score) / ((self.mean - self.low) * (self.high - self.mean))

    def compute_variances(self, score: Floats) -> Floats:
        """Pool the variance across items by the variance function, and update it with each item's residuals."""
        is_observed = self.squared_shares > 0
        sample_size = 1 / np.where(is_observed, self.squared_shares, 1)
        sum_of_squares = self.sandwich * sample_size**2
        relative = self.compute_variance_function(score)
        dispersion = (sum_of_squares.sum() + self.variance) / (relative @ (sample_size - 1) + 1)
        variance = (sum_of_squares + _PRIOR_ROW_COUNT * dispersion * relative) / (sample_size - 1 + _PRIOR_ROW_COUNT)
        return np.where(is_observed, variance / sample_size, np.inf)


def _shrink_through_levels(
    raw: Floats, noise: _NoiseModel, relative_weight: Floats, levels: list[Grouping]
) -> tuple[Floats, Floats]:
    """Backfit one random effect for each level, the coarsest first."""
    groupings = sorted(levels[:-1], key=len)
    group_effects = np.zeros((len(groupings), len(raw)))
    overall = float(np.average(raw, weights=relative_weight))
    center = np.full(len(raw), overall)
    prior_variance = np.zeros(len(raw))
    for _ in range(_BACKFIT_ROUNDS):
        sampling_variance = noise.compute_variances(center)
        marginal_variance = sampling_variance + prior_variance
        # Normalizing the weights within an item of few rows restores its selection bias. Averages over items
        # therefore multiply by the item's total weight again.
        precision = relative_weight / (noise.variance / noise.row_counts.clip(1) + prior_variance.mean())
        error_squares = precision**2 * np.where(precision > 0, marginal_variance, 0)
        overall = float(np.average(raw - group_effects.sum(axis=0), weights=precision))
        center_variance = np.full(len(raw), error_squares.sum() / precision.sum() ** 2)
        residual_share = 1 - precision / precision.sum()  # one less the item's leverage on its center
        for index, grouping in enumerate(groupings):
            group_effects[index] = 0
            mass = grouping.sums(precision).clip(1e-150)
            group_mean = grouping.sums(precision * (raw - overall - group_effects.sum(axis=0))) / mass
            group_se = np.where(mass > 1e-150, np.sqrt(grouping.sums(error_squares)) / mass, np.inf)
            posterior = shrunk(group_mean, group_se, has_normal_errors=False)
            effect, variance, kept = (part[grouping.of_item] for part in posterior)
            group_effects[index] = effect
            residual_share *= 1 - kept * precision / mass[grouping.of_item]
            center_variance = variance + (1 - kept) ** 2 * center_variance
        center = overall + group_effects.sum(axis=0)
        scale = noise.compute_variance_function(center)  # effects are additive on the scale of the canonical link
        se = np.sqrt(sampling_variance) / scale
        effect, variance, kept = shrunk((raw - center) / scale, se, 1 - residual_share, has_normal_errors=False)
        prior_variance = np.mean(effect**2 + variance) * scale**2
    return center + kept * (raw - center), scale**2 * variance + (1 - kept) ** 2 * center_variance
