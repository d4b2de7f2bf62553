"""`UnitSelector`: bounds on each user's benefit, and who is surely worth the offer."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers, Mask, in_every_column
from whylift.data.roles import BlankOutcome, Names
from whylift.data.study import Study
from whylift.data.table import Data, Table, as_table
from whylift.decisions.bounds import NOT_WORTH_IT, UNDECIDED, WORTH_IT, BenefitBounds
from whylift.decisions.checks import require_one_offer
from whylift.decisions.decider import Decider
from whylift.decisions.payoffs import Payoffs, chosen_rates, trial_rates
from whylift.decisions.rates import Rates
from whylift.designs.choosing import gather_evidence
from whylift.designs.evidence import Evidence
from whylift.designs.nuisance import MeanModel, Nuisances
from whylift.designs.overlap import rows_to_judge
from whylift.designs.trial import trial_alone
from whylift.effects.learners import Lesson
from whylift.errors import InputError
from whylift.estimate import Estimate, Sample
from whylift.hashing import fixed_seed
from whylift.parallel import threads
from whylift.trees.bins import Binned

_STEPS, _LEAST_ROWS = 8, 30


@dataclass(frozen=True)
class Choices:
    """Who takes the offer when free to choose, and who then responds."""

    takes: MeanModel
    responds: MeanModel

    def rates(self, features: Binned, fold: Integers | None = None) -> Floats:
        """With the `fold` of each row that it learned from, by the boosters that did not."""
        takes, declined, took = (
            model.at(features, fold, position)
            for model, position in ((self.takes, 0), (self.responds, 0), (self.responds, 1))
        )
        return chosen_rates(takes, took, declined)


@dataclass(frozen=True)
class _Rows:
    """One source's rows: their rates as predicted without them, and scores whose means add up to the true ones."""

    rates: Floats
    scores: Floats
    sample: Sample
    leverage: Floats


class UnitSelector(Decider):
    """Bounds each user's benefit, given `payoffs` for a complier, an always-taker, a never-taker and a defier.

    `predict` gives "worth it", "not worth it" or "undecided", and `decide` the bounds too. A sure verdict needs more
    than the model's word: users with like predictions must bear it out, at this `level`, on rows that the model
    did not learn from. `bounds_` holds the bounds for all users together.
    """

    stored: ClassVar[tuple[str, ...]] = (
        "encoder_",
        "all_arms_",
        "response_",
        "choices_",
        "support_",
        "margins_",
        *Decider.stored,
    )
    _answer = "verdict"

    def __init__(
        self,
        payoffs: Any = (1, 0, 0, -1),
        *,
        no_defiers: bool = False,
        level: float = 0.95,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.payoffs = payoffs
        self.no_defiers = no_defiers
        self.level = level
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Data,
        y: Any,
        *,
        treatment: Any,
        randomized: Any = None,
        sample_weight: Any = None,
        propensity: Any = None,
        cluster: Any = None,
        blank_outcome: BlankOutcome = None,
    ) -> Self:
        """Learn each user's response rates, and the margins that a verdict needs.

        Parameters
        ----------
        X : table, array or path
            Features, measured before treatment.
        y : array-like
            1 for a response, otherwise 0.
        treatment : array-like
            Each row's arm, of two.
        randomized : bool or array-like of bool, optional
            True declares a randomized experiment, which is checked for covariate balance. A mask marks the
            experiment's rows; the others chose their arm, and tighten the bounds. By default `X` must hold
            every confounder.
        sample_weight, propensity, cluster, blank_outcome : optional
            As for an effect model's `fit`.

        Returns
        -------
        UnitSelector
        """
        is_flag = np.ndim(randomized) == 0
        if is_flag and not isinstance(randomized, bool | np.bool_ | None):
            raise InputError(
                f"randomized is {randomized!r}. Give True, False or a boolean mask with a value for each row."
            )
        with threads(self.n_jobs):
            table = as_table(X)
            is_experiment = bool(randomized) if is_flag else np.array_equal(randomized, np.ones(table.rows))
            mask = None if is_flag or is_experiment else randomized
            vectors = {"treatment": treatment, "randomized": mask, "sample_weight": sample_weight, "cluster": cluster}
            study = self._study(table, blank_outcome, (), propensity, y=y, **vectors)
            self._fit_study(study, table, fixed_seed(self.random_state), is_experiment)
        return self

    def decisions(self, table: Table) -> tuple[Integers, list[pl.Series]]:
        features = self.encoder_.encode(table)
        low, high = self.compute_outputs(features).T
        supported = (
            np.ones(len(low), bool) if self.support_ is None else in_every_column(self.support_.covers(features))
        )
        for is_missing in self.find_missing_features(table, features).values():
            supported[is_missing] = False
        yes, no = (supported & (bound > margin) for bound, margin in zip((low, -high), self.margins_, strict=True))
        verdict = pl.Series("verdict", [UNDECIDED, WORTH_IT, NOT_WORTH_IT])[yes + 2 * no]
        figures = {"low": low, "high": high, "midpoint": (low + high) / 2}
        return yes.astype(np.int64), [*(pl.Series(*pair) for pair in figures.items()), verdict]

    def compute_outputs(self, features: Binned) -> Floats:
        rates = self._rates(self.response_.by_arm(features).T, features)
        return np.column_stack(Payoffs.of(self.payoffs).bounds(rates, self.no_defiers))

    def _rates(self, by_arm: Floats, features: Binned, fold: Integers | None = None) -> Floats:
        return np.hstack([trial_rates(by_arm), *([self.choices_.rates(features, fold)] if self.choices_ else [])])

    def _fit_study(self, study: Study, table: Table, seed: int, is_experiment: bool = False) -> None:
        payoffs = Payoffs.of(self.payoffs)
        require_one_offer(study)
        evidence = trial_alone(study, seed) if study.log else gather_evidence(study, is_experiment, seed)
        self.encoder_, self.all_arms_, self.support_ = study.encoder, study.arms, evidence.support
        self.response_, fold = evidence.mean_models[0], Nuisances.of(study, seed).fold
        self.choices_: Choices | None = None
        sources = [self._chosen(study.log, seed)] if study.log else []
        predicted = np.column_stack([self.response_.at(study.features, fold, at) for at in (0, 1)])
        rows = rows_to_judge(study, evidence)
        sources.insert(0, _tried(evidence.take(rows), self._rates(predicted, study.features)[rows]))

        overall = Rates.measured(evidence.take(rows))
        if study.log:
            predicted_rates = np.average(sources[0].scores[:, 3:], axis=0, weights=sources[0].sample.weight)
            corrections = Rates.averaged(sources[1].scores[:, 3:], sources[1].sample)
            overall = overall.beside(replace(corrections, values=corrections.values + predicted_rates))
        self.bounds_ = BenefitBounds.given(payoffs, overall, self.no_defiers, self.level)
        self.margins_ = tuple(self._margin(payoffs, sources, side) for side in (0, 1))

    def _chosen(self, log: Study, seed: int) -> _Rows:
        log = log.take(np.flatnonzero(~np.isnan(log.outcomes[:, 0])))
        fold, responded = Nuisances.of(log, seed).fold, log.outcomes[:, 0]
        lesson = Lesson.of(log, log.features, 1.0 * log.arm, seed)
        self.choices_ = Choices(
            lesson.cross_fit(fold), replace(lesson, response=responded, arm=log.arm).cross_fit(fold)
        )
        rates = self._rates(self.response_.by_arm(log.features).T, log.features, fold)
        misses = np.pad(chosen_rates(log.arm, responded, responded) - rates[:, 3:], ((0, 0), (3, 0)))
        return _Rows(rates, misses, log.sample, np.ones(len(log)))

    def _margin(self, payoffs: Payoffs, sources: list[_Rows], side: int) -> float:
        """How far a predicted bound must clear zero. From the surest users down, each block must prove itself."""
        sign = 1 - 2 * side
        predicted = [sign * payoffs.bounds(source.rates, self.no_defiers)[side] for source in sources]
        scores = [
            sign * (payoffs.tightest(own.rates, self.no_defiers)[side] * own.scores).sum(axis=1) for own in sources
        ]

        def measured(at: int, inside: Mask) -> Estimate:
            return sources[at].sample.mean(scores[at] * inside, 1.0 * inside, sources[at].leverage * inside)

        hopeful, proven = predicted[0][predicted[0] > 0], np.inf
        if not len(hopeful):
            return proven
        # The last block reaches down to zero.
        for margin in np.unique([0.0, *np.quantile(hopeful, np.arange(1, _STEPS) / _STEPS)])[::-1]:
            inside = [(own > margin) & (own <= proven) for own in predicted]
            block = measured(0, inside[0])
            block = block.less(measured(1, inside[1]).times(-1)) if len(sources) > 1 else block
            if inside[0].sum() >= _LEAST_ROWS and block.at(self.level).among(_STEPS // 2).low > 0:
                proven = float(margin)
        return proven


def _tried(evidence: Evidence, rates: Floats) -> _Rows:
    scores, leverage = evidence.levels()
    return _Rows(rates, np.hstack([trial_rates(scores), rates[:, 3:]]), evidence.sample, leverage.sum(axis=1))
