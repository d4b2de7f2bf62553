"""`PolicyTree`: whom to treat, as a few rules that a person can read and a database can run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers, Mask, in_every_column
from whylift.data.roles import Names
from whylift.data.study import Study
from whylift.data.table import Table
from whylift.decisions.decider import Decider
from whylift.decisions.judge import Judge, uptake_of
from whylift.decisions.knapsack import Knapsack
from whylift.decisions.rule_search import find_rules
from whylift.decisions.stakes import ByArm, Stakes
from whylift.designs.holdout import at_random
from whylift.designs.observed import observed
from whylift.designs.overlap import comparable_rows
from whylift.effects.boosting import CausalBoosting
from whylift.errors import InputError, listed, whole_number

MOST_DEPTH = 5


class PolicyTree(Decider):
    """Rules that maximise `value` times the effect, less `cost`, within a `budget` and a `cap` on the rows given.

    They are learned from all but a `holdout` share of the rows, on which `value_` measures them against today's
    assignment, the control for all, and each offer for all. Where no rule clearly helps, there is none.
    """

    stored: ClassVar[tuple[str, ...]] = ("encoder_", "all_arms_", "rules_", "value_", *Decider.stored)

    def __init__(
        self,
        max_depth: int = 2,
        *,
        cost: ByArm = None,
        value: float | None = None,
        budget: float | None = None,
        cap: ByArm = None,
        holdout: float = 0.25,
        categorical: Names = None,
        control: object = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.max_depth = max_depth
        self.cost = cost
        self.value = value
        self.budget = budget
        self.cap = cap
        self.holdout = holdout
        self.categorical = categorical
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def to_text(self) -> str:
        self._require_fitted()
        return self.rules_.to_text()

    def to_sql(self, dialect: str | None = None, *, columns: Mapping[str, str] | None = None) -> str:
        """A CASE expression that gives each row the arm that `decide` does.

        Parameters
        ----------
        dialect
            "postgres", "mysql", "bigquery", "snowflake", "spark", "databricks", "hive", "trino", "tsql", "duckdb" or
            "sqlite". By default the expression runs in DuckDB and SQLite, and is a syntax error in the others.
        columns
            The exact column name in the database, for each feature that has a different one.

        Raises
        ------
        InputError
            If the dialect is unknown, or cannot express a rule exactly.
        """
        self._require_fitted()
        if unknown := sorted(set(columns or ()) - set(self.encoder_.names)):
            raise InputError(f"The keys of columns must be among {listed(self.encoder_.names)}, got {listed(unknown)}.")
        return self.rules_.to_sql(dialect, columns=columns)

    def decisions(self, table: Table) -> tuple[Integers, list[pl.Series]]:
        return self.rules_.choose(
            table, dict(zip(self.encoder_.names, self.encoder_.columns_in(table), strict=True))
        ), []

    def uses_feature(self, index: int) -> bool:
        return self.encoder_.names[index] in self.rules_.collect_feature_names()

    def _fit_study(self, study: Study, table: Table, seed: int) -> None:
        if (depth := whole_number("max_depth", self.max_depth, 1)) > MOST_DEPTH:
            raise InputError(f"max_depth is {depth}, and the limit is {MOST_DEPTH}. For a finer plan, use analyze.")
        stakes = Stakes.of(study.arms, self.cost, self.value).limited(study.arms, self.budget, self.cap)
        stakes.require_value(study)
        held, evidence = at_random(study, self.holdout, seed), observed(study, seed)
        is_comparable = comparable_rows(study, evidence)
        teaching, judging = np.flatnonzero(~held), np.flatnonzero(held)
        model = CausalBoosting(random_state=seed).fit_evidence(
            study.encoder, study.features.take(teaching), evidence.take(teaching)
        )

        model.record_training_domain(study, table)

        # Rows without an outcome teach nothing, but they too draw on the budget.
        features = study.features if study.kept.all() else study.encoder.encode(table)
        weight, effects = np.ones(table.rows), model.effects(features)
        weight[study.kept] = study.sample.weight
        effects[~in_every_column(model.overlap(features))] = 0  # a guess must earn no rule
        menu, rows = stakes.menu({0: effects}, weight), np.arange(table.rows)
        if evidence.support is not None and not is_comparable.all():
            is_supported = evidence.support.covers(features)
            is_supported[study.kept] = evidence.supported
            menu = replace(menu, gains=_restrict_gains(menu.gains, is_supported))
        prices = Knapsack(menu, rows).prices(stakes.bounds)
        self.encoder_, self.all_arms_ = study.encoder, study.arms
        self.rules_ = find_rules(model, study.arms, table, features, rows, menu, prices, stakes.bounds, depth)
        uptake = uptake_of(self.decisions(table)[0][study.kept][judging], evidence.contrasts)
        self.value_ = Judge.of(evidence.take(judging), stakes).compare(uptake, stakes)


def _restrict_gains(gains: Floats, is_supported: Mask) -> Floats:
    """Replace extrapolated gains, so that the rules keep to arms that similar rows received."""
    is_identified = is_supported[:, 1:] & is_supported[:, :1]
    penalty = np.abs(gains[is_identified]).mean()
    return np.where(is_identified, gains, np.where(is_supported[:, 1:], penalty, -penalty))
