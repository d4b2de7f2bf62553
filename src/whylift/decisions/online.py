"""`OnlinePolicy`: Thompson sampling that keeps a log fit for analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers
from whylift.data.alignment import validate_indexes
from whylift.data.arms import MOST_ARMS, Arms
from whylift.data.encoding import fit_encoder
from whylift.data.files import PathLike
from whylift.data.labels import key_of
from whylift.data.outcomes import finite_numbers
from whylift.data.roles import Names, name_list
from whylift.data.table import Data, as_table, table_of
from whylift.decisions import thompson
from whylift.decisions.acceptance import PriceEffect
from whylift.decisions.decider import recommended
from whylift.decisions.offers import OfferModel
from whylift.decisions.stakes import ByArm, Stakes, each_arm
from whylift.designs.basis import MAX_COLUMNS, Basis
from whylift.designs.nuisance import MeanModel
from whylift.effects.base import EffectModel
from whylift.effects.estimator import Estimator
from whylift.effects.learners import Lesson
from whylift.errors import InputError, finite, listed
from whylift.hashing import fixed_seed, folds, uniform
from whylift.parallel import spans, threads
from whylift.storage.model_file import save_model
from whylift.trees.bins import Binned

_LEAST_USERS, _FIRST_REFIT, _REFIT_GROWTH = 50, 1000, 1.4
# A wide basis is selected again at each of these outcome counts.
_SELECTION_COUNTS = thompson.MIN_OUTCOMES * 1.25 ** np.arange(100)


@dataclass
class Ledger:
    """Every decision so far, in arrays with room to spare."""

    size: int
    features: Floats  # as `Encoder.read` gives them
    guesses: Floats  # (decisions, 3, arms): by the model given, and by those learned since
    odds: Floats
    arm: Integers
    outcome: Floats  # NaN until it is reported

    @property
    def reported_rows(self) -> Integers:
        return np.flatnonzero(~np.isnan(self.outcome[: self.size]))

    def add(self, **columns: Any) -> Integers:
        rows = np.arange(self.size, self.size + len(columns["arm"]))
        self.size += len(rows)
        for name in (field.name for field in fields(self)[1:]):
            if len(old := getattr(self, name)) < self.size:
                setattr(self, name, np.pad(old, [(0, self.size)] + [(0, 0)] * (old.ndim - 1)))
            getattr(self, name)[rows] = columns[name]
        return rows

    def report(self, numbers: Floats, outcomes: Floats) -> Integers:
        """Enter the outcomes of the decisions with these numbers, all or none, and give their rows."""
        if (unknown := ~((numbers >= 1) & (numbers <= self.size) & (numbers == np.floor(numbers)))).any():
            raise InputError(
                f"There is no decision {numbers[unknown][0]:g}. Those made so far run from 1 to {self.size}."
            )
        rows = numbers.astype(np.int64) - 1
        distinct, counts = np.unique(rows, return_counts=True)
        if len(twice := distinct[(counts > 1) | ~np.isnan(self.outcome[distinct])]):
            raise InputError(
                f"Decision {twice[0] + 1} would get a second outcome. Report each once; nothing was changed."
            )
        if np.isnan(outcomes).any():
            raise InputError(
                f"The outcome of decision {rows[np.isnan(outcomes)][0] + 1} is blank. Report it when it is known."
            )
        self.outcome[rows] = outcomes
        return rows


class OnlinePolicy(Estimator):
    """Chooses among `arms`, the control first, and learns from outcomes as they come: in batches, late, in any order.

    It seeks the most `value` (a number, or one for each arm, such as its price) times the outcome, less `cost`. A
    fitted effect model or `OfferModel` as `model` gives it a start, and its arms and stakes. Each arm is chosen with
    its chance of being best, but never less than `least_odds`, which by default falls as outcomes add up.
    """

    stored: ClassVar[tuple[str, ...]] = (
        *("encoder_", "all_arms_", "worth_", "costs_", "ledger_", "products_", "learned_", "learned_at_"),
        "basis_columns_",
    )
    optional_stored: ClassVar[tuple[str, ...]] = ("basis_columns_",)
    basis_columns_: Integers | None = None  # None before the first selection, and if the whole basis fits

    def __init__(
        self,
        arms: Sequence[Any] | None = None,
        *,
        model: EffectModel | OfferModel | None = None,
        value: ByArm = None,
        cost: ByArm = None,
        least_odds: float | None = None,
        categorical: Names = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.arms = arms
        self.model = model
        self.value = value
        self.cost = cost
        self.least_odds = least_odds
        self.categorical = categorical
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Data = None) -> Self:
        """Start afresh. Without a `model`, the features and their ranges are learned from any sample of users."""
        arms = self._arms()
        if self.least_odds is not None and not 0 < finite("least_odds", self.least_odds) <= 1 / len(arms.all):
            raise InputError(
                f"least_odds is {self.least_odds}. Give a chance above 0 and at most {1 / len(arms.all):.3g}."
            )
        worth, costs = self._stakes(arms)
        if self.model is not None and name_list(self.categorical):
            raise InputError(
                f"categorical is {listed(name_list(self.categorical))}, but model already fixes the features' types. "
                "Give categorical to that model, and leave it out here."
            )
        if self.model is not None:
            encoder = self.model.encoder_
        elif X is None or (table := as_table(X)).rows < _LEAST_USERS:
            raise InputError(
                f"The features' ranges are not known yet. First call fit with at least {_LEAST_USERS} users."
            )
        else:
            encoder = fit_encoder(
                table, table.names, [table.find(name, "categorical") for name in name_list(self.categorical)]
            )[0]
        count = len(arms.all)
        self.encoder_, self.all_arms_, self.worth_, self.costs_ = encoder, arms, worth, costs
        empty = (np.empty((0, *shape)) for shape in ((len(encoder.features),), (thompson.GUESSES, count), (count,)))
        self.ledger_ = Ledger(0, *empty, np.empty(0, np.int8), np.empty(0))  # type: ignore[call-arg]
        self.basis_columns_ = None
        self.products_, self.learned_at_ = thompson.no_products(self._basis, count), 0
        self.learned_: tuple[MeanModel, ...] = ()
        return self

    def choose(self, X: Data) -> Any:
        """A table with a `decision` number for each row, its `arm`, and the odds that each arm had."""
        if not self.__sklearn_is_fitted__():
            self.fit(X)
        with threads(self.n_jobs):
            table, arms = as_table(X, self.encoder_.names), len(self.all_arms_.all)
            features = self.encoder_.binned(read := self.encoder_.read(table), table.rows)
            guesses = np.zeros((table.rows, thompson.GUESSES, arms))
            if isinstance(self.model, OfferModel | PriceEffect):
                guesses[:, 0] = self.model.acceptance_.chances(features)
            elif self.model is not None:
                guesses[:, 0, 1:] = self.model.effects(
                    self.encoder_.encode(table, True) if self.model.reads_exact else features
                )
            guesses[:, 1:] = thompson.guesses_by(self.learned_, features, arms)
            odds = self._sampler.odds(features, guesses)
        draws = uniform(self.ledger_.size + np.arange(table.rows), "online", fixed_seed(self.random_state))
        arm = (draws[:, None] >= odds.cumsum(axis=1)[:, :-1]).sum(axis=1)
        rows = self.ledger_.add(features=np.column_stack(read), guesses=guesses, odds=odds, arm=arm, outcome=np.nan)
        return table.like_source(pl.DataFrame(self._columns(rows)), same_rows=True)

    def update(self, decisions: Any, outcomes: Any) -> Self:
        """Learn what happened after these decisions. Report each once, and failures as promptly as successes."""
        self._require_fitted()
        validate_indexes({"decisions": decisions, "outcomes": outcomes})
        table = table_of({"decisions": np.atleast_1d(decisions), "outcomes": np.atleast_1d(outcomes)})
        rows = self.ledger_.report(table.numbers("decisions"), finite_numbers(table, "outcomes", "outcome"))
        with threads(self.n_jobs):
            previous_count = thompson.outcomes_in(self.products_)
            outcome_count = previous_count + len(rows)
            if outcome_count >= max(_FIRST_REFIT, _REFIT_GROWTH * self.learned_at_):
                rows = self._relearn()
            is_selection_due = ((previous_count < _SELECTION_COUNTS) & (outcome_count >= _SELECTION_COUNTS)).any()
            if is_selection_due and len(basis := Basis.of(self.encoder_.layout)) > MAX_COLUMNS:
                rows = self._select_columns(basis)
            for span in spans(len(rows)):
                self._count(rows[span])
        return self

    @property
    def log(self) -> pl.DataFrame:
        """Each decision with its odds, its outcome and the features. Give `analyze` this and `propensity`."""
        self._require_fitted()
        ledger = self.ledger_
        columns = [
            *self._columns(np.arange(ledger.size)),
            pl.Series("outcome", ledger.outcome[: ledger.size], nan_to_null=True),
        ]
        taken = {column.name for column in columns}
        for feature, values in zip(self.encoder_.features, ledger.features[: ledger.size].T, strict=True):
            columns.append(feature.restored(values).alias(feature.name + "_" * (feature.name in taken)))
        return pl.DataFrame(columns)

    @property
    def propensity(self) -> dict[Any, str]:
        """The column of the log that holds each arm's odds."""
        return {arm: f"odds_{arm}" for arm in self.all_arms_.all}

    @property
    def pending(self) -> Integers:
        """The decisions that still await an outcome."""
        return 1 + np.flatnonzero(np.isnan(self.ledger_.outcome[: self.ledger_.size]))

    def save(self, path: PathLike) -> None:
        """Write all state, for `whylift.load`. Unlike other model files, this holds each user's features."""
        self._require_fitted()
        save_model(self, path)

    def _columns(self, rows: Integers) -> list[pl.Series]:
        odds = map(pl.Series, self.propensity.values(), self.ledger_.odds[rows].T)
        return [pl.Series("decision", rows + 1), recommended(self.all_arms_, self.ledger_.arm[rows], "arm"), *odds]

    def _arms(self) -> Arms:
        if self.model is None:
            given = [] if self.arms is None or isinstance(self.arms, str) else np.array(self.arms, object).tolist()
            if not 2 <= len(set(map(key_of, given))) == len(given) <= MOST_ARMS:
                raise InputError(f"arms is {self.arms!r}. List 2 to {MOST_ARMS} different ones, the control first.")
            return Arms(given[0], tuple(given[1:]))
        if not isinstance(self.model, EffectModel | OfferModel) or (
            isinstance(self.model, EffectModel) and self.model.dose
        ):
            raise InputError(
                f"model is {type(self.model).__name__}. Give a fitted OfferModel, or effect model of arms."
            )
        self.model._require_fitted()
        own = self.model.all_arms_
        if self.arms is not None and set(map(key_of, self.arms)) != set(map(key_of, own.all)):
            raise InputError(f"The model's arms are {listed(own.all)}. Leave out arms.")
        return own

    def _stakes(self, arms: Arms) -> tuple[Floats, Floats]:
        """Each arm's worth of an outcome, and its cost."""
        value, plan = self.value, getattr(self.model, "policy_", None)
        if plan and (plan.stakes.forecasts or np.isfinite(plan.stakes.bounds).any()) and value is None:
            raise InputError(
                "The model's plan has limits or costs that OnlinePolicy cannot keep. Give it value and cost itself."
            )
        stakes = (
            plan.stakes
            if plan and value is None and self.cost is None
            else Stakes.of(arms, self.cost, None if isinstance(value, Mapping) else value)
        )
        worth = np.full(len(arms.all), stakes.value)
        if isinstance(value, Mapping):
            worth = each_arm(arms, value, "value")
        elif value is None and isinstance(self.model, OfferModel | PriceEffect):
            worth = worth * self.model.margins
        return worth, np.append(0, stakes.costs)

    @property
    def _basis(self) -> Basis:
        if self.basis_columns_ is None:
            return Basis.of(self.encoder_.layout, MAX_COLUMNS)
        return Basis.of(self.encoder_.layout).take(self.basis_columns_)

    @property
    def _sampler(self) -> thompson.Sampler:
        warm = self.model is not None
        return thompson.Sampler(
            self._basis, self.products_, self.worth_, self.costs_, warm, self.least_odds, self.random_state
        )

    def _features(self, rows: Integers) -> Binned:
        read = [
            own if one.scale else own.astype(np.int32)
            for one, own in zip(self.encoder_.features, self.ledger_.features[rows].T, strict=True)
        ]
        return self.encoder_.binned(read, len(rows))

    def _count(self, rows: Integers) -> None:
        ledger, basis = self.ledger_, self._basis.at(self._features(rows))
        thompson.add_products(self.products_, basis, ledger.guesses[rows], ledger.arm[rows], ledger.outcome[rows])

    def _select_columns(self, basis: Basis) -> Integers:
        """Select from the full `basis` and reset the products. Returns the rows to count again."""
        ledger = self.ledger_
        rows = ledger.reported_rows
        self.basis_columns_ = thompson.select_columns(
            basis, self._features(rows), ledger.arm[rows], ledger.outcome[rows]
        )
        self.products_ = thompson.no_products(self._basis, len(self.all_arms_.all))
        return rows

    def _relearn(self) -> Integers:
        """New guesses from the log so far. It gives the rows with an outcome, which must all be counted anew."""
        ledger, seed, arms = self.ledger_, fixed_seed(self.random_state), len(self.all_arms_.all)
        rows, waiting = ledger.reported_rows, self.pending - 1
        self.learned_at_, self.products_ = len(rows), np.zeros_like(self.products_)
        if np.bincount(arm := ledger.arm[rows], minlength=arms).all():
            features, fold = self._features(rows), folds(rows, 4 if len(rows) < 50_000 else 2, "online", seed)
            lesson = Lesson(features, ledger.outcome[rows], np.ones(len(rows)), rows, False, seed)
            self.learned_ = thompson.boosted(lesson, arm, arms, fold)
            ledger.guesses[rows, 1:] = thompson.guesses_by(self.learned_, features, arms, fold)
            ledger.guesses[waiting, 1:] = thompson.guesses_by(self.learned_, self._features(waiting), arms)
        return rows
