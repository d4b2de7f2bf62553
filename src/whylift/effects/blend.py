"""The plainest part of an effect model: a constant, plus weighted predictors."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from whylift.arrays import Floats
from whylift.parallel import each, spans
from whylift.trees.bins import Binned
from whylift.trees.importance import shuffling_importances


class Predictor(Protocol):
    def predict(self, features: Binned) -> Floats: ...


@dataclass(frozen=True)
class Blend:
    models: tuple[Predictor, ...]
    weights: tuple[float, ...] = (1.0,)
    constant: float = 0.0
    importances: Floats = field(default_factory=lambda: np.empty(0))

    def predict(self, features: Binned) -> Floats:
        def of_span(span: slice) -> None:
            part = features.take(span)
            for model, weight in zip(self.models, self.weights, strict=True):
                effect[span] += weight * model.predict(part)

        effect = np.full(len(features), self.constant)
        each(of_span, spans(len(features), 32_768))
        return effect

    def measured(self, features: Binned, seed: int) -> Blend:
        """With its importances."""
        return replace(
            self, importances=shuffling_importances(self.predict, features, range(features.codes.shape[1]), seed)
        )
