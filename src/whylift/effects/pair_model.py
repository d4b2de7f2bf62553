"""Effects from matched pairs: each is labelled by its difference, and a model learns the labels."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import softmax
lazy from scipy.spatial import KDTree

from whylift.arrays import Floats, Integers
from whylift.data.roles import Names
from whylift.data.table import Data
from whylift.designs.dose import DoseEvidence
from whylift.designs.evidence import Evidence
from whylift.effects.base import EffectModel, squeezed
from whylift.effects.blend import Blend, Predictor
from whylift.effects.boosting import cross_validated_effect, fit_boosted_effect
from whylift.effects.learners import Lesson, Mean
from whylift.effects.network import Network, require_jax, train_network
from whylift.effects.r_loss import effect_target
from whylift.errors import InputError, quoted
from whylift.hashing import fixed_seed, uniform
from whylift.parallel import threads
from whylift.progress import stage
from whylift.trees.bins import Binned
from whylift.trees.clustering import with_doubt
from whylift.trees.losses import Target

_WIDTHS, _ODDS_STRESS = (32, 32), 0.5


@dataclass(frozen=True)
class Pairs:
    """Each is described by the features of its first row, which for arms is the treated one."""

    first: Integers
    label: Floats
    weight: Floats
    step: float | None  # for an outcome with two values, their difference; labels are then -1, 0 and 1


@dataclass(frozen=True)
class BoostedClasses:
    """The sign is learned from the pairs that differ, and the chance of differing restores the scale."""

    differs: Mean
    positive: Mean
    step: float

    def classes(self, features: Binned) -> Floats:
        differs, positive = self.differs.predict(features), self.positive.predict(features)
        return np.column_stack([differs * (1 - positive), 1 - differs, differs * positive])

    def predict(self, features: Binned) -> Floats:
        return self.step * (self.classes(features) @ [-1, 0, 1])


@dataclass(frozen=True)
class NeuralPairs:
    network: Network
    centre: float
    scale: float

    def classes(self, features: Binned) -> Floats:
        return softmax(self.network.outputs(features, 0), axis=1)

    def predict(self, features: Binned) -> Floats:
        outputs = self.network.outputs(features, 0)
        return self.centre + self.scale * (
            outputs[:, 0] if outputs.shape[1] == 1 else softmax(outputs, axis=1) @ [-1, 0, 1]
        )


class PairModel(EffectModel):
    """Matches each treated row to a control of like propensity and like expected outcome, and learns from the pairs.

    A yes-or-no outcome labels a pair +1, 0 or -1, and the effect is P(+1) - P(-1). Otherwise the label is the pair's
    difference, or with `dose=True` its slope. `learner` is "boosted", or "neural", which needs the `neural` extra.
    """

    def __init__(
        self,
        learner: Literal["boosted", "neural"] = "boosted",
        *,
        dose: bool = False,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.learner = learner
        self.dose = dose
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict_pairs(self, X: Data) -> Floats:
        """For a yes-or-no outcome, the chances that a pair like each unit is -1, 0 and +1, along the last axis.

        They are not the shares of units harmed and helped, which no data identifies.
        """
        with threads(self.n_jobs):
            features, models = self._encode(X), [part.models[0] for part in self.parts_]
            found = [model.classes(features) for model in models if isinstance(model, BoostedClasses | NeuralPairs)]
        if len(found) < len(models) or any(classes.shape[1] != 3 for classes in found):
            raise InputError(
                "Pairs have classes only for a yes-or-no outcome on which some of them differ. Use predict."
            )
        return squeezed(np.stack(found, axis=1))

    def _fit_contrast(self, features: Binned, evidence: Evidence, contrast: int) -> Blend:
        if self.learner not in ("boosted", "neural"):
            raise InputError(f'learner is {quoted(self.learner)}. Give "boosted" or "neural".')
        if self.learner == "neural":
            require_jax('PairModel("neural")')
        stage(f"Learning from pairs who responds to {evidence.arms.treated[contrast]}")
        seed = fixed_seed(self.random_state)
        pairs = (
            _dose_pairs(features, evidence, seed)
            if isinstance(evidence, DoseEvidence)
            else _arm_pairs(evidence, features.get_keys(), contrast, seed)
        )
        learn = _neural if self.learner == "neural" else _boosted
        return Blend((learn(features.take(pairs.first), evidence.take(pairs.first), pairs, seed),)).measured(
            features, seed
        )


def _nearest(seekers: Floats, pool: Floats, rank: int = 1) -> Integers:
    return KDTree(pool).query(seekers, [rank])[1][:, 0]


def _placed(columns: list[Floats], keys: Integers, seed: int) -> Floats:
    """With a little jitter, so that rows which are alike spread over each other."""
    return np.column_stack([column + 1e-3 * uniform(keys, "pairs", at, seed) for at, column in enumerate(columns)])


def pair_rows(
    evidence: Evidence, contrast: int, seed: int, row_keys: Integers | None = None
) -> tuple[Integers, Integers, Floats]:
    """The treated rows, the control that each is paired with, and the pair's weight."""
    known, untreated = evidence.recorded[:, 0] > 0, evidence.means()[:, 0].astype(np.float64)
    treated, control = (np.flatnonzero(known & (evidence.arm == at)) for at in (contrast + 1, 0))
    noise = float(evidence.residual[:, 0].std()) or 1.0
    odds = np.log(evidence.propensity[:, contrast + 1] / evidence.propensity[:, 0])
    keys = evidence.keys if row_keys is None else row_keys
    points = _placed([_ODDS_STRESS * odds, np.round((untreated - untreated.mean()) / noise, 4)], keys, seed)
    # Treated rows without like controls would be paired badly, so they count for little.
    weight = evidence.sample.weight[treated] * np.minimum(1, 5 * np.exp(-odds[treated]) * len(treated) / len(control))
    return treated, control[_nearest(points[treated], points[control])], weight


def _arm_pairs(evidence: Evidence, keys: Integers, contrast: int, seed: int) -> Pairs:
    assert evidence.outcome is not None
    outcome, (treated, control, weight) = evidence.outcome, pair_rows(evidence, contrast, seed, keys)
    label, values = outcome[treated] - outcome[control], np.unique(outcome[evidence.recorded[:, 0] > 0])
    step = float(np.ptp(values)) if len(values) == 2 and len(np.unique(label)) == 3 else None
    return Pairs(treated, label / (step or 1), weight, step)


def _dose_pairs(features: Binned, evidence: DoseEvidence, seed: int) -> Pairs:
    """A pair's slope is the mean of its two rows', so they are matched on a first guess at that too."""
    surprise, response = evidence.residuals(0)
    guess = cross_validated_effect(features, effect_target(features, evidence, 0), evidence, seed)[1]
    usual = evidence.mean_models[-1].predict(features)
    points = _placed(
        [_ODDS_STRESS * usual / surprise.std(), np.round(guess / (guess.std() or 1), 4)], features.get_keys(), seed
    )
    other = _nearest(points, points, rank=2)
    gap = surprise - surprise[other]
    return Pairs(
        np.arange(len(gap)),
        (response - response[other]) / np.where(gap != 0, gap, 1),
        evidence.sample.weight * gap**2,
        None,
    )


def _boosted(features: Binned, evidence: Evidence, pairs: Pairs, seed: int) -> Predictor:
    if pairs.step is None:
        target = with_doubt(Target.squared(pairs.weight * pairs.label, pairs.weight), features, evidence.sample.cluster)
        return fit_boosted_effect(features, target, evidence, seed)
    differs = replace(Lesson.of(evidence, features, 1.0 * (pairs.label != 0), seed), weight=pairs.weight)
    positive = replace(differs, response=1.0 * (pairs.label > 0), weight=pairs.weight * (pairs.label != 0))
    return BoostedClasses(differs.learn(), positive.learn(), pairs.step)


def _neural(features: Binned, evidence: Evidence, pairs: Pairs, seed: int) -> NeuralPairs:
    centre = float(np.average(pairs.label, weights=pairs.weight))
    scale, none = (
        float(np.sqrt(np.average((pairs.label - centre) ** 2, weights=pairs.weight))),
        np.zeros(len(features), np.int64),
    )
    response = (pairs.label - centre) / (scale or 1) if pairs.step is None else np.rint(pairs.label) + 1
    loss: Literal["squared", "classes"] = "squared" if pairs.step is None else "classes"
    network = train_network(features, none, response, pairs.weight, evidence.keys, loss, none, _WIDTHS, seed)
    return NeuralPairs(network, centre, scale) if pairs.step is None else NeuralPairs(network, 0.0, pairs.step)
