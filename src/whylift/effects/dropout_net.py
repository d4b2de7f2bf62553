"""A deep counterfactual network with propensity dropout (Alaa, Weisz and van der Schaar 2017)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr, expit

from whylift.arrays import Floats
from whylift.data.roles import Names
from whylift.data.study import Study
from whylift.data.table import Data
from whylift.designs.evidence import Evidence
from whylift.designs.support import chances
from whylift.designs.unadjusted import unadjusted
from whylift.effects.base import EffectModel, squeezed
from whylift.effects.blend import Blend
from whylift.effects.meta import outcome_lesson
from whylift.effects.network import Network, require_jax, train_network
from whylift.errors import InputError, finite, whole_number
from whylift.hashing import fixed_seed
from whylift.parallel import spans, threads
from whylift.progress import stage
from whylift.trees.bins import Binned

_DRAWS = 30


@dataclass(frozen=True)
class HeadDifference:
    network: Network  # with the control's head and one arm's
    scale: float
    two_valued: bool

    def predict(self, features: Binned, masks: Any = None) -> Floats:
        control, treated = (self.network.outputs(features, head, masks) for head in (0, 1))
        if self.two_valued:
            return self.scale * (expit(np.diff(treated)[:, 0]) - expit(np.diff(control)[:, 0]))
        return self.scale * (treated - control)[:, 0]


class PropensityDropoutNet(EffectModel):
    """Shared layers with a head for each arm. The surer a row's arm was, the more of the network drops out for it.

    The rate is 1 - `gamma` / 2 - entropy / 2, with the propensity's entropy scaled to at most 1. `widths` are
    those of the shared layers and, last, of each head's. Fitting needs the `neural` extra; predicting does not.
    """

    def __init__(
        self,
        widths: tuple[int, ...] = (64, 64, 32),
        *,
        gamma: float = 1.0,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.widths = widths
        self.gamma = gamma
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict_spread(self, X: Data) -> Floats:
        """The standard deviation of each effect under dropout. It ranks units by doubt, and is no standard error."""

        def spread(part: Blend, features: Binned) -> Floats:
            (model,), rate = part.models, self._rates(features)[:, None]
            assert isinstance(model, HeadDifference)

            def draw(number: int) -> Floats:
                def masks(layer: int, shape: tuple[int, int]) -> Floats:
                    return (np.random.default_rng([number, layer]).random(shape[1]) >= rate) / (1 - rate)

                return model.predict(features, masks)

            return np.std([*map(draw, range(_DRAWS))], axis=0)

        with threads(self.n_jobs):
            features = self._encode(X)
            by_span = [
                np.column_stack([spread(part, features.take(span)) for part in self.parts_])
                for span in spans(len(features))
            ]
            return squeezed(np.vstack([np.empty((0, len(self.parts_))), *by_span]))

    def _rates(self, features: Binned) -> Floats:
        entropy = np.ones(len(features))
        if self.support_ is not None and len(self.support_.boosters) == len(self.arms_):
            propensity = chances([booster.predict(features) for booster in self.support_.boosters])
            entropy = entr(propensity).sum(axis=1) / np.log(propensity.shape[1])
        return (1 - self.gamma / 2 - entropy / 2).clip(0, 0.9)

    def _evidence(self, study: Study, seed: int) -> Evidence:
        if study.propensity is not None:
            raise InputError("PropensityDropoutNet fits its own propensity. Leave out propensity=, or use DRLearner.")
        return unadjusted(study, seed)

    def _fit_parts(self, features: Binned, evidence: Evidence) -> list[Any]:
        require_jax(type(self).__name__)
        if not 0 <= finite("gamma", self.gamma) <= 1 or np.ndim(self.widths) != 1 or len(self.widths) < 2:
            raise InputError(f"gamma is {self.gamma} and widths {self.widths}. Give a share, and at least two widths.")
        stage("Training the network")
        widths, seed = tuple(whole_number("a width", width, 1) for width in self.widths), fixed_seed(self.random_state)
        lesson = outcome_lesson(features, evidence, seed)
        rows = np.flatnonzero(lesson.weight)
        part, outcome = features.take(rows), lesson.response[rows]
        two_valued = len(np.unique(outcome)) == 2
        scale = float(np.ptp(outcome) if two_valued else outcome.std())
        response = 1.0 * (outcome > outcome.min()) if two_valued else (outcome - outcome.mean()) / (scale or 1)
        given = (part, evidence.arm[rows], response, lesson.weight[rows], evidence.keys[rows])
        network = train_network(*given, "classes" if two_valued else "squared", self._rates(part), widths, seed)
        pairs = (replace(network, heads=(network.heads[0], head)) for head in network.heads[1:])
        return [Blend((HeadDifference(pair, scale, two_valued),)).measured(features, seed) for pair in pairs]
