"""What all effect models share: a part for each treated arm, and its predictions and explanations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from whylift.arrays import Floats, Mask
from whylift.data.arms import Arms
from whylift.data.encoding import Encoder
from whylift.data.labels import find_column
from whylift.data.row_keys import compute_feature_keys, to_row_keys
from whylift.data.study import Study
from whylift.data.table import Data, Table, as_table
from whylift.designs.evidence import Evidence
from whylift.designs.observed import observed
from whylift.designs.support import Support
from whylift.effects.effect_bound import clip_effects, compute_effect_bound
from whylift.effects.explaining import along, contributions
from whylift.effects.scoring_model import ScoringModel
from whylift.parallel import threads
from whylift.trees.bins import Binned


class EffectModel(ScoringModel):
    """Predicts each unit's effect of each treated arm against the control.

    After `fit`: `arms_` (the treated arms, in the order of the predicted columns), `control_`,
    `feature_names_in_` and `left_out_` (rows without a treatment or outcome, by arm).
    On a two-valued outcome, no predicted effect exceeds the distance between the two values, `effect_bound_`.
    """

    optional_stored: ClassVar[tuple[str, ...]] = (*ScoringModel.optional_stored, "effect_bound_")
    stored: ClassVar[tuple[str, ...]] = (
        "encoder_",
        "arms_",
        "control_",
        "support_",
        "parts_",
        "policy_",
        *optional_stored,
    )
    effect_bound_: float | None = None
    parts_: tuple[Any, ...]  # one for each treated arm
    policy_: Any  # set by `analyze`

    def _fit_study(self, study: Study, table: Table, seed: int) -> None:
        study = self.prepared(study, table)
        self.fit_evidence(study.encoder, study.features, self._evidence(study, seed))
        self._finish(study.kept)

    def fit_evidence(self, encoder: Encoder, features: Binned, evidence: Evidence) -> Self:
        """Learn from evidence that a design has already made, for its first outcome."""
        self._remember(encoder, evidence.arms, evidence.support)
        self.parts_ = tuple(self._fit_parts(features, evidence))
        return self

    def record_training_domain(self, study: Study, table: Table) -> None:
        super().record_training_domain(study, table)
        self.effect_bound_ = compute_effect_bound(study)

    def prepared(self, study: Study, table: Table) -> Study:
        if not self.reads_exact:
            return study
        exact = study.encoder.encode(table, exact=True).take(np.flatnonzero(study.kept)).exact
        return replace(study, features=replace(study.features, exact=exact))

    def _evidence(self, study: Study, seed: int) -> Evidence:
        return observed(study, seed)

    def _fit_parts(self, features: Binned, evidence: Evidence) -> list[Any]:
        return [self._fit_contrast(features, evidence, contrast) for contrast in range(evidence.contrasts)]

    def _remember(self, encoder: Encoder, arms: Arms, support: Support | None) -> None:
        self.encoder_, self.support_, self.policy_ = encoder, support, None
        self.arms_, self.control_ = list(arms.treated), arms.control

    def predict(self, X: Data) -> Floats:
        """Effects: (rows,) for two arms, else (rows, treated arms)."""
        with threads(self.n_jobs):
            return squeezed(self.effects(self._encode(X)))

    def supported(self, X: Data) -> Mask:
        """Flag the rows whose predicted effect the training data supports.

        Parameters
        ----------
        X : table, array or path
            Rows with the model's features.

        Returns
        -------
        ndarray of bool, shaped as `predict` is
            False where similar rows never got the arm or the control, and where a row lacks a feature
            that the model uses and that was never missing in training.
        """
        self._require_fitted()
        with threads(self.n_jobs):
            table = as_table(X, self.encoder_.names)
            features = self._encode(table)
            return squeezed(self.compute_support(features, self.find_missing_features(table, features)))

    def compute_support(self, features: Binned, missing_masks: dict[str, Mask]) -> Mask:
        """The `overlap` of each row and treated arm, without the rows from `find_missing_features`."""
        is_supported = self.overlap(features)
        for is_missing in missing_masks.values():
            is_supported[is_missing] = False
        return is_supported

    def compute_outputs(self, features: Binned) -> Floats:
        effects = self.effects(features)
        forecast = self.policy_.sides.forecast(effects, features) if self.policy_ else {0: effects}
        return np.hstack([*forecast.values(), self.overlap(features)])

    def explain(self, X: Data, arm: object = None) -> Any:
        """A table of each feature's contribution to each row's effect. With the `typical_effect` they sum to it."""
        self._require_fitted()
        with threads(self.n_jobs):
            table, part = as_table(X, self.encoder_.names), self._part(arm)
            typical, found = contributions(
                self.build_predictor(part), self.encoder_, self._encode(table), part.importances
            )
        name = "typical_effect" + "_" * ("typical_effect" in self.encoder_.names)
        frame = pl.DataFrame(
            {name: np.full(len(found), typical), **dict(zip(self.encoder_.names, found.T, strict=True))}
        )
        return table.like_source(frame, same_rows=True)

    def effect_along(self, feature: str, X: Data = None, arm: object = None) -> Any:
        """A table of the mean `effect` of the rows of `X`, or of typical rows, were the feature at each `value`."""
        self._require_fitted()
        at = self.encoder_.names.index(find_column(feature, self.encoder_.names, "feature"))
        with threads(self.n_jobs):
            table = None if X is None else as_table(X, self.encoder_.names)
            rows = None
            if table is not None and table.rows:
                features = self._encode(table)
                keys = to_row_keys(compute_feature_keys(features, self.encoder_.names))
                rows = replace(features, keys=keys).gather_sample(5000)
            codes, means = along(self.build_predictor(self._part(arm)), self.encoder_, at, rows)
        frame = pl.DataFrame({"value": self.encoder_.values_at(at, codes), "effect": means})
        return frame if table is None else table.like_source(frame)

    @property
    def all_arms_(self) -> Arms:
        return Arms(self.control_, tuple(self.arms_))

    def _part(self, arm: object) -> Any:
        return self.parts_[self.all_arms_.contrast(arm)]

    def build_predictor(self, part: Any) -> Callable[[Binned], Floats]:
        """The prediction function of one of `parts_`, within `effect_bound_`."""
        return lambda features: self.clip_effects(part.predict(features))

    def clip_effects(self, effects: Floats) -> Floats:
        return clip_effects(effects, self.effect_bound_)

    def effects(self, features: Binned) -> Floats:
        return np.column_stack([self.build_predictor(part)(features) for part in self.parts_])

    def figures(self, features: Binned) -> dict[str, Floats]:
        """For the score table: the `effect` of each row and arm, and the model's further figures on it."""
        return {"effect": self.effects(features)} | self.details(features)

    def details(self, features: Binned) -> dict[str, Floats]:
        return {}

    def overlap(self, features: Binned) -> Mask:
        if self.support_ is None:
            return np.ones((len(features), len(self.arms_)), bool)
        covered = self.support_.covers(features)
        return covered[:, 1:] & covered[:, :1]

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share in the variation of the effect. All zero when the effect is constant."""
        total = np.sum([part.importances for part in self.parts_], axis=0)
        return total / (total.sum() or 1)

    def _fit_contrast(self, features: Binned, evidence: Evidence, contrast: int) -> Any:
        raise NotImplementedError

    def _finish(self, kept: Mask) -> None:
        """A last step for models that keep something about each training row."""


def squeezed(by_arm: Any) -> Any:
    return by_arm[:, 0] if by_arm.shape[1] == 1 else by_arm
