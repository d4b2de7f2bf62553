"""What `OnlinePolicy` learns from outcomes, and the odds that follow: Thompson sampling from a linear model.

Its columns are a basis of the features and three guesses at each arm's outcome: by the model given, by boosted trees
for all arms, and by boosted trees for each. So `guesses` are (rows, 3, arms).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from whylift.arrays import Floats, Integers
from whylift.decisions.belief import Belief
from whylift.designs.basis import MAX_COLUMNS, Basis
from whylift.designs.nuisance import MeanModel
from whylift.effects.learners import Lesson
from whylift.hashing import seed_for
from whylift.parallel import each, spans
from whylift.trees.bins import Binned

GUESSES = 3
MIN_OUTCOMES = 30  # before which the linear model is not used
_DRAWS, _FEW_ARMS = 200, 6
_EXPLORATION, _TRUST_AT_START = 0.8, 0.8
_SELECTION_ALPHA = 0.01


def boosted(lesson: Lesson, arm: Integers, arms: int, fold: Integers) -> tuple[MeanModel, ...]:
    """For all that a line cannot bend to: one model for all arms and, where those are few, one for each."""
    apart = [replace(lesson, weight=1.0 * (arm == at)) for at in range(arms if arms <= _FEW_ARMS else 0)]
    return tuple(each(lambda own: own.cross_fit(fold), [replace(lesson, arm=arm), *apart]))


def guesses_by(models: tuple[MeanModel, ...], features: Binned, arms: int, fold: Integers | None = None) -> Floats:
    """The last two guesses, by the `boosted` models. Those that no model makes yet are zero."""
    guesses = np.zeros((len(features), 2, arms))
    for at in range(arms if models else 0):
        guesses[:, 0, at] = models[0].at(features, fold, at)
    for at, model in enumerate(models[1:]):
        guesses[:, 1, at] = model.at(features, fold)
    return guesses


def select_columns(basis: Basis, features: Binned, arm: Integers, outcome: Floats) -> Integers:
    """The columns whose slope is significant over all arms, or differs significantly between them."""
    by_arm = [np.flatnonzero(arm == index) for index in np.flatnonzero(np.bincount(arm) > 1)]
    fits = [basis.compute_marginal_slopes(features.take(rows), outcome[rows]) for rows in by_arm]
    slopes, precisions = np.swapaxes(fits, 0, 1)
    pooled_slope = np.average(slopes, axis=0, weights=precisions)
    pooled_p_value = chdtrc(1, pooled_slope**2 * precisions.sum(axis=0))
    modifier_p_value = chdtrc(max(1, len(fits) - 1), (precisions * (slopes - pooled_slope) ** 2).sum(axis=0))
    # The two rankings alternate, so that many strong main effects cannot displace a modifier.
    p_values = np.array([modifier_p_value, pooled_p_value])
    ranked = np.argsort(p_values, axis=1, kind="stable")
    is_significant = np.take_along_axis(p_values, ranked, axis=1) < _SELECTION_ALPHA
    return np.sort(np.array([*dict.fromkeys(ranked.T[is_significant.T])][:MAX_COLUMNS], np.int64))


def no_products(basis: Basis, arms: int) -> Floats:
    """(arms, columns + 1, columns + 1), as `Belief.of` takes them."""
    width = basis.width + 2 * GUESSES + 1
    return np.zeros((arms, width, width))


def add_products(products: Floats, basis: Floats, guesses: Floats, arm: Integers, outcome: Floats) -> None:
    for at in np.unique(arm):
        own = arm == at
        columns = np.column_stack([_columns(basis[own], guesses[own], at), outcome[own]])
        products[at] += columns.T @ columns


def outcomes_in(products: Floats) -> float:
    return products[:, 0, 0].sum()


@dataclass(frozen=True)
class Sampler:
    basis: Basis
    products: Floats
    worth: Floats  # of an outcome under each arm
    costs: Floats
    warm: bool  # whether a model was given
    least_odds: float | None
    random_state: int | None

    def odds(self, features: Binned, guesses: Floats) -> Floats:
        """The arm is then drawn from these, so they are exact however roughly they follow the belief."""
        arms, (count, total, squares) = len(self.worth), self.products[:, [0, 0, -1], [0, -1, -1]].sum(axis=0)
        variance = squares / count - (total / count) ** 2 if count else 0.0
        if count < MIN_OUTCOMES or variance <= 1e-12 * squares / count:
            wins = self._at_start(guesses)
        else:
            belief = Belief.of(self.products, *_prior(self.basis.width, total / count, variance))
            wins = self._wins(belief.draws(_DRAWS, seed_for("belief", count, self.random_state)), features, guesses)
        explored = arms * self.least_odds if self.least_odds else min(1.0, _EXPLORATION / max(count, 400) ** 0.5)
        return (1 - explored) * wins + explored / arms

    def _at_start(self, guesses: Floats) -> Floats:
        arms, trust = len(self.worth), _TRUST_AT_START * self.warm
        return trust * np.eye(arms)[(guesses[:, 0] * self.worth - self.costs).argmax(axis=1)] + (1 - trust) / arms

    def _wins(self, draws: Floats, features: Binned, guesses: Floats) -> Floats:
        """(rows, arms): the share of the drawn coefficients under which each arm earns most."""
        arms, draws = len(self.worth), draws * self.worth[:, None, None]

        def of_span(span: slice) -> Floats:
            basis = self.basis.at(features.take(span))
            earned = np.array([_columns(basis, guesses[span], at) @ draws[at] - self.costs[at] for at in range(arms)])
            best = earned == earned.max(axis=0)
            return (shares := best.sum(axis=2).T) / shares.sum(axis=1, keepdims=True)

        return np.vstack([np.empty((0, arms)), *each(of_span, spans(len(features), 512))])


def _columns(basis: Floats, guesses: Floats, arm: int) -> Floats:
    level = guesses.mean(axis=2)
    return np.column_stack([basis, level, guesses[:, :, arm] - level])


def _prior(width: int, mean: float, variance: float) -> tuple[Floats, Floats, Floats]:
    """For the basis, then the three guesses' levels, then their contrasts. The model given is expected to be right."""
    slopes = np.ones(width - 1) * variance / width
    centre = np.concatenate([np.zeros(width), [1, 0, 0] * 2])
    shared = np.concatenate([[10 * (variance + mean**2)], 0.1 * slopes, [0.25, 0.5, 0.5] * 2])
    return centre, shared, np.concatenate([[0.02 * variance], 0.01 * slopes, [1e-4] * 6])
