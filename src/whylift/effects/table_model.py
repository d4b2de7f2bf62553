"""What every model that learns from who got what shares: the way in from tables, and the way out to a file."""

from collections.abc import Mapping
from copy import copy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from whylift.data.alignment import validate_indexes
from whylift.data.encoding import Encoder
from whylift.data.files import PathLike
from whylift.data.pairing import build_either
from whylift.data.roles import BlankOutcome, Names, Roles, name_list
from whylift.data.study import Study
from whylift.data.table import Data, Table, as_table, table_of
from whylift.data.tracks import Track
from whylift.effects.estimator import Estimator
from whylift.errors import InputError
from whylift.hashing import fixed_seed
from whylift.parallel import threads
from whylift.storage.model_file import save_model
from whylift.trees.bins import Binned


class TableModel(Estimator):
    stored: ClassVar[tuple[str, ...]]  # what a model file holds, beside the parameters
    dose = False  # whether the treatment is an amount
    control: object
    categorical: Names
    n_jobs: int | None
    random_state: int | None
    encoder_: Encoder

    def fit(
        self,
        X: Data,
        y: Any,
        *,
        treatment: Any,
        sample_weight: Any = None,
        propensity: Any = None,
        cluster: Any = None,
        blank_outcome: BlankOutcome = None,
    ) -> Self:
        """Learn from features `X`, measured before treatment, that hold every confounder.

        `propensity` is the chance of treatment where it is known: a number or one for each row. With several
        arms it maps each arm to one, or has a column for each of `arms_`, optionally after the control's.
        """
        with threads(self.n_jobs):
            vectors = {"treatment": treatment, "sample_weight": sample_weight, "cluster": cluster}
            study = self._study(table := as_table(X), blank_outcome, (), y=y, propensity=propensity, **vectors)
            self._fit_study(study, table, fixed_seed(self.random_state))
        return self

    def _fit_study(self, study: Study, table: Table, seed: int) -> None:
        raise NotImplementedError

    def _study(
        self, features: Table, blank: BlankOutcome, tracks: tuple[Track, ...], propensity: Any = None, **vectors: Any
    ) -> Study:
        if not features.names:
            raise InputError("X has no columns. For an effect without features, use average_effect.")
        validate_indexes({"X": features, **vectors, "propensity": propensity})
        odds, odds_columns = _propensity_columns(propensity)
        given = {name: vector for name, vector in vectors.items() if vector is not None or name in ("y", "treatment")}
        roles = Roles.of(
            "treatment",
            "y",
            features=features.names,
            categorical=[features.find(name, "categorical") for name in name_list(self.categorical)],
            control=self._control(vectors["treatment"]),
            dose=self.dose,
            propensity=odds,
            weight="sample_weight" if "sample_weight" in given else None,
            cluster="cluster" if "cluster" in given else None,
            trial_column="randomized" if "randomized" in given else None,
            blank_outcome=blank,
        )
        study = build_either(table_of(given | odds_columns, features.rows), roles, features, tracks)
        self.left_out_ = study.all_left_out
        return study

    def _control(self, treatment: Any) -> object:
        return self.control

    @property
    def reads_exact(self) -> bool:
        """Whether the model needs the features' numbers as given."""
        return False

    def _encode(self, X: Data) -> Binned:
        self._require_fitted()
        return self.encoder_.encode(as_table(X, self.encoder_.names), self.reads_exact)

    def save(self, path: PathLike) -> None:
        """Write a model file for `whylift.load` and `whylift score`."""
        self._require_fitted()
        save_model(self, path)

    def without_rows(self) -> Self:
        """A copy that knows nothing about single training rows, as one from a file would."""
        kept, lean = {*self.get_params(deep=False), *self.stored, "left_out_"}, copy(self)
        lean.__dict__ = {name: value for name, value in vars(self).items() if name in kept}
        return lean

    @property
    def feature_names_in_(self) -> Any:
        return np.array(self.encoder_.names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.encoder_.features)


def _propensity_columns(propensity: Any) -> tuple[Any, dict[str, Any]]:
    """The propensity as a role, and the columns that the role names."""
    if propensity is None or isinstance(propensity, Real):
        return propensity, {}
    if isinstance(propensity, Mapping):
        names = {
            arm: chance if isinstance(chance, Real) else f"propensity of {arm}" for arm, chance in propensity.items()
        }
        return names, {name: propensity[arm] for arm, name in names.items() if isinstance(name, str)}
    array = np.asarray(propensity)
    if array.ndim < 2:
        return "propensity", {"propensity": propensity}
    columns = {f"propensity column {at}": column for at, column in enumerate(array.T)}
    return list(columns), columns
