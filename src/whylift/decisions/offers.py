"""`OfferModel`: the price for each user that brings in the most."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers, Mask
from whylift.data.arms import Arms
from whylift.data.outcomes import require_yes_or_no
from whylift.data.roles import Names
from whylift.data.study import Study
from whylift.data.table import Data, Table, table_of
from whylift.decisions.acceptance import blended, from_pairs, price_folds, prices_of, two_models
from whylift.decisions.amounts import on_grid
from whylift.decisions.checks import refuse_negative
from whylift.decisions.decider import Decider
from whylift.decisions.judge import Judge, uptake_of
from whylift.decisions.stakes import Stakes, each_arm
from whylift.designs.evidence import Evidence
from whylift.designs.observed import observed
from whylift.designs.overlap import comparable_rows
from whylift.effects.learners import Lesson
from whylift.errors import InputError, finite, require_one_of
from whylift.estimate import Noise
from whylift.parallel import threads
from whylift.trees.bins import Binned

_MOST_PRICES, _CURVE_POINTS = 20, 100


class OfferModel(Decider):
    """Learns who accepts which price, and picks for each user the most (price - `unit_cost`) times that chance.

    The treatment is the price that each row was asked, or a label that `prices` maps to one; the outcome is 1 if it
    was accepted. With many different prices, `grid` lists those to choose from. `control` is only what comparisons
    are made with: by default, the highest price. `value_` measures the choices on rows that their model did not see.

    For two prices, `method` may also be "two_models", which ranks users by a model for each and cuts where their
    cumulative revenues lie widest apart, or "pairs", which learns three classes of matched pairs. `curves_` and
    `widest_gap_` hold those curves under any method.
    """

    stored: ClassVar[tuple[str, ...]] = (
        "encoder_",
        "all_arms_",
        "acceptance_",
        "support_",
        "cut_",
        "value_",
        *Decider.stored,
    )

    def __init__(
        self,
        method: Literal["auto", "two_models", "pairs"] = "auto",
        *,
        prices: Mapping[Any, float] | None = None,
        grid: Sequence[float] | None = None,
        unit_cost: float = 0.0,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.prices = prices
        self.grid = grid
        self.unit_cost = unit_cost
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def dose(self) -> bool:  # type: ignore[override]
        return self.grid is not None

    @property
    def offers_(self) -> list[Any]:
        """From the cheapest up."""
        return [self.all_arms_.all[at] for at in self._rising]

    @property
    def margins(self) -> Floats:
        """What an acceptance of each arm brings in."""
        return self.acceptance_.prices - self.unit_cost

    @property
    def _rising(self) -> Integers:
        return np.argsort(self.acceptance_.prices, kind="stable")

    def predict_acceptance(self, X: Data) -> Floats:
        """(rows, offers_): the chance of accepting each."""
        with threads(self.n_jobs):
            features = self._encode(X)
            return self.acceptance_.chances(features)[:, self._rising]

    def decisions(self, table: Table) -> tuple[Integers, list[pl.Series]]:
        chances = self.acceptance_.chances(features := self.encoder_.encode(table))
        choice = self._best(chances, self._supported(features), self.cut_)
        columns = [pl.Series(f"accepts_{self.all_arms_.all[at]}", chances[:, at]) for at in self._rising]
        return choice, [*columns, pl.Series("expected", (chances * self.margins)[np.arange(len(choice)), choice])]

    def compute_outputs(self, features: Binned) -> Floats:
        chances = self.acceptance_.chances(features)
        return np.hstack([chances, np.broadcast_to(self._supported(features), chances.shape)])

    def _supported(self, features: Binned) -> Mask:
        return np.ones((1, 1), bool) if self.support_ is None else self.support_.covers(features)

    def _best(self, chances: Floats, supported: Mask, cut: Floats | float) -> Integers:
        """Among the prices that like users were asked. The dearest must lead by `cut`."""
        revenue = chances * self.margins
        revenue[:, self._rising[-1]] -= np.clip(cut, -1e300, 1e300)
        return np.where(supported, revenue, -np.inf).argmax(axis=1)

    def _control(self, treatment: Any) -> object:
        if self.control is not None or self.dose:
            return self.control
        if self.prices is not None:
            return max(self.prices, key=lambda arm: finite("A price", self.prices[arm]))  # type: ignore[index]
        asked = np.unique(table_of({"treatment": treatment}).numbers("treatment"))
        if len(asked := asked[~np.isnan(asked)]) > _MOST_PRICES:
            raise InputError(
                f"There are {len(asked):,} different prices. List those to choose from, as grid=[60, 80, 100]."
            )
        return asked.max(initial=0)

    def _prices(self, arms: Arms) -> Floats:
        return (
            prices_of(arms)
            if self.prices is None
            else refuse_negative("A price", each_arm(arms, self.prices, "prices"))
        )

    def _fit_study(self, study: Study, table: Table, seed: int) -> None:
        require_one_of("method", self.method, ("auto", "two_models", "pairs"))
        refuse_negative("unit_cost", np.array(finite("unit_cost", self.unit_cost)))
        require_yes_or_no(accepted := study.outcomes[:, 0], "y", "The model learns who accepts")
        asked = study.dose
        if self.grid is not None:
            study = on_grid(study, self.grid, max(self.grid) if self.control is None else self.control, "grid", seed)
        prices, evidence, fold = self._prices(study.arms), observed(study, seed), price_folds(study.keys, seed)
        if self.method != "auto" and (len(prices) != 2 or asked is not None):
            raise InputError(f'method="{self.method}" is for two prices, without a grid. Use the default.')
        lesson = Lesson.of(study, study.features, np.nan_to_num(accepted), seed, ~np.isnan(accepted))
        self.encoder_, self.all_arms_, self.support_, self.cut_ = study.encoder, study.arms, evidence.support, 0.0
        if self.method == "auto":
            self.acceptance_ = blended(lesson, study.arm, prices, prices[study.arm] if asked is None else asked, fold)
        elif self.method == "pairs":
            self.acceptance_ = from_pairs(lesson, evidence, prices, fold)
        else:
            self.acceptance_ = two_models(lesson, study.arm, prices, fold)
        chances = self.acceptance_.chances(study.features, fold)
        self._judge(_of_revenue(evidence, self.margins), chances, fold, comparable_rows(study, evidence), table)

    def _judge(self, evidence: Evidence, chances: Floats, fold: Integers, is_comparable: Mask, table: Table) -> None:
        cut: Floats | float = 0.0
        if chances.shape[1] == 2:
            lead, earned = (own[:, self._rising] for own in (chances * self.margins, evidence.levels()[0]))
            lead, earned = (lead[:, 1] - lead[:, 0])[is_comparable], earned[is_comparable]
            weight = evidence.sample.weight[is_comparable]
            curves = _curves(lead, earned, weight)
            self.curves_, self.widest_gap_ = table.like_source(curves), _widest(curves)
            if self.method == "two_models":  # each fold is judged at the cut of the others
                by_fold = [
                    _widest(_curves(lead[rest], earned[rest], weight[rest]))["cut"]
                    for rest in fold[is_comparable] != np.arange(fold.max() + 1)[:, None]
                ]
                self.cut_, cut = self.widest_gap_["cut"], np.array(by_fold)[fold]
        uptake = uptake_of(self._best(chances, evidence.supported, cut), evidence.contrasts)
        self.value_ = Judge.of(evidence, stakes := Stakes.of(evidence.arms)).compare(uptake, stakes)


def _of_revenue(evidence: Evidence, margins: Floats) -> Evidence:
    """Evidence on acceptance, as evidence on what it brings in."""
    means, own = evidence.means() * margins, margins[evidence.arm, None]
    residual = evidence.residual * own
    plug_in = (means[:, 1:] - means[:, :1])[..., None]
    return replace(
        evidence, baseline=means[:, :1], plug_in=plug_in, residual=residual, noise=(Noise.of(residual[:, 0]),)
    )


def _curves(lead: Floats, earned: Floats, weight: Floats) -> pl.DataFrame:
    """With users ranked by the dear price's predicted lead: what the top share earns, per user, at each price."""
    order = np.argsort(-lead, kind="stable")
    ranked, shares = np.concatenate([[np.inf], lead[order], [-np.inf]]), weight[order] / weight.sum()
    totals = np.pad(np.column_stack([shares, earned[order] * shares[:, None]]).cumsum(axis=0), ((1, 0), (0, 0)))
    wanted = ranked[np.linspace(0, len(lead), _CURVE_POINTS + 1).astype(int)]
    counts = np.unique(np.searchsorted(-ranked[1:-1], -wanted, side="right"))  # equal leads stay together
    share, cheap, dear = totals[counts].T
    cut = ranked[counts] / 2 + ranked[counts + 1] / 2
    return pl.DataFrame(
        {
            "share": share,
            "cut": cut,
            "dear": dear,
            "cheap": cheap,
            "gap": dear - cheap,
            "mixed": dear - cheap + cheap[-1],
        }
    )


def _widest(curves: pl.DataFrame) -> dict[str, float]:
    return curves.row(int(curves["gap"].to_numpy().argmax()), named=True)
