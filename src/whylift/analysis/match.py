"""`match`: from a table to matched rows, their balance and the effect."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from whylift.analysis.match_summary import balance_statement, cautions, in_words, summarise_match
from whylift.arrays import Floats, Mask
from whylift.averages.balance import Gauge
from whylift.averages.matching.checks import check_match
from whylift.averages.matching.effect import ON_THE_ODDS, matched_effect
from whylift.averages.matching.search import DISTANCES, Matched, Settings, match_units
from whylift.averages.matching.source import Source
from whylift.averages.robustness import Robustness
from whylift.data.files import PathLike
from whylift.data.roles import BlankOutcome, Names, Roles
from whylift.data.table import Data, as_table, source_paths
from whylift.designs.balance import NOTABLE_GAP
from whylift.designs.choosing import require_features
from whylift.errors import InputError, finite, require_one_of, whole_number
from whylift.estimate import Estimate
from whylift.hashing import fixed_seed
from whylift.parallel import threads
from whylift.progress import stage
from whylift.report.page import render_report
from whylift.storage.results import save_result

Population = Literal["att", "atc", "ate"]
MOST_RATIO = 100


@dataclass(frozen=True, repr=False)
class Matching:
    """The tables come back in the kind of the one given, and are made when first asked for."""

    _source: Source
    _settings: Settings
    _kept: Mask
    _gauge: Gauge
    _matched: Matched
    _n_jobs: int | None
    _files: list[Path]

    @cached_property
    def pairs(self) -> Any:
        """`treated` and `control`: row positions, from 0. Of tied rows it names one, drawn at random."""
        return self._source.table.like_source(self._pairs)

    @cached_property
    def weights(self) -> Floats:
        """For each row of the table; 0 if it is unmatched. Tied rows share their weight."""
        return self._for_table(self._matched.weight)

    @cached_property
    def propensity(self) -> Floats:
        """For each row of the table; NaN if it took no part."""
        return np.where(self._kept, 0.5 + np.tanh(self._for_table(self._matched.space.log_odds) / 2) / 2, np.nan)

    @cached_property
    def matched(self) -> Any:
        """The rows that have a weight, with it as `match_weight`."""
        table = self._source.table
        return table.like_source(self._rows(table.names), rows=np.flatnonzero(self.weights))

    @cached_property
    def balance(self) -> Any:
        """By feature or level: `smd`, `variance_ratio`, `ks`, `ks_p` and the arms' means, `_before` and `_after`."""
        return self._source.table.like_source(self._balance)

    @property
    def balanced(self) -> bool:
        """Whether every standardised difference is at most 0.1."""
        return bool((np.abs(self._gauge.differences(self._matched.weight)) <= NOTABLE_GAP).all())

    @property
    def dropped(self) -> int:
        """Rows of the population asked for that found no match."""
        return self._matched.dropped

    @property
    def shortfall(self) -> int:
        """Rows that found some matches, but fewer than `ratio`."""
        counts = np.concatenate([links.counts for links in self._matched.links.values()])
        return int(np.count_nonzero((counts > 0) & (counts < self._settings.ratio)))

    @property
    def cautions(self) -> list[str]:
        return cautions(
            self._source, self._kept, self._gauge, self._matched, self._balance, self.shortfall, self._settings.ratio
        )

    def effect(
        self, outcome: str | None = None, estimand: Population | None = None, adjust: bool | None = None
    ) -> Estimate:
        """The average effect. Another `estimand`, or rows with a blank outcome, are met by matching anew.

        `adjust` removes by regression what differences are left. It is on by default, except for the textbook
        match on a propensity that was asked for by its settings.
        """
        with threads(self._n_jobs):
            own, values = self._for_outcome(outcome, estimand)
            if not own.balanced:
                warnings.warn(balance_statement(own._gauge, own._matched), stacklevel=2)
            if lost := np.count_nonzero(self._kept & ~own._kept):
                warnings.warn(
                    f"{lost:,} rows with a blank outcome were left out, and the rest matched anew.", stacklevel=2
                )
            return matched_effect(own._matched, values, self._adjusts if adjust is None else adjust)

    def robustness(self, outcome: str | None = None) -> Robustness:
        """The effect, how strong a hidden confounder would overturn it, and a placebo that is matched likewise."""
        with threads(self._n_jobs):
            own, values = self._for_outcome(outcome, None)
            return check_match(self._source, own._kept, own._matched, self._settings, values, self._adjusts)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json. It has effects if `match` was given outcomes."""
        stage("Checking the matches")
        checks = {name: self.robustness(name) for name in self._source.roles.outcomes}
        return summarise_match(
            self._source, self._kept, self._gauge, self._matched, self._settings, self._balance, self.cautions, checks
        )

    def save(self, folder: PathLike) -> Path:
        """Write report.html, pairs.csv, weights.csv, balance.csv and summary.json, replacing only an earlier match."""
        ids = self._source.ids
        pairs = pl.DataFrame({side: ids.gather(self._pairs[side]) for side in ("treated", "control")})
        figures = {"weight": self.weights, "propensity": pl.Series(self.propensity, nan_to_null=True)}
        weights = pl.DataFrame({ids.name + "_id" * (ids.name in figures): ids, **figures})
        tables = {"pairs.csv": pairs, "weights.csv": weights, "balance.csv": self._balance}
        return save_result(folder, self._files, self.summary, render_report(self.summary, "match.html"), tables)

    def __repr__(self) -> str:
        return in_words(self.summary)

    @property
    def _adjusts(self) -> bool:
        return self._settings.distance not in ON_THE_ODDS

    @cached_property
    def _balance(self) -> pl.DataFrame:
        with threads(self._n_jobs):
            return self._gauge.table(self._matched.weight)

    @cached_property
    def _pairs(self) -> pl.DataFrame:
        rows, parts = np.flatnonzero(self._kept), []
        for treated_seek, links in self._matched.links.items():
            treated, control = links.pairs(self._source.seed)[:: 1 if treated_seek else -1]
            parts.append(pl.DataFrame({"treated": rows[treated], "control": rows[control]}))
        return pl.concat(parts).sort("treated", "control")

    def _rows(self, names: Sequence[str]) -> pl.DataFrame:
        table, rows = self._source.table, np.flatnonzero(self.weights)
        if "match_weight" in names:
            raise InputError('The table already has a column "match_weight". Rename it.')
        return pl.DataFrame([table.typed(name).gather(rows) for name in names]).with_columns(
            match_weight=self.weights[rows]
        )

    def _for_table(self, values: Floats) -> Floats:
        spread = np.zeros(len(self._kept))
        spread[self._kept] = values
        return spread

    def _for_outcome(self, outcome: str | None, estimand: Population | None) -> tuple[Matching, Floats]:
        require_one_of("estimand", estimand := estimand or self._matched.estimand, ("att", "atc", "ate"))  # type: ignore[assignment]
        values = self._source.outcome(outcome, self._kept)
        kept, own = self._kept & ~np.isnan(values), self
        if estimand != self._matched.estimand or not np.array_equal(kept, self._kept):
            gauge, matched = _run(self._source, kept, self._settings, str(estimand))
            own = replace(self, _kept=kept, _gauge=gauge, _matched=matched)
        return own, values[kept]


def match(
    data: Data,
    *,
    treatment: str,
    features: Names = None,
    outcome: Names = None,
    distance: Literal["logistic", "boosted", "mahalanobis", "coarsened"] | None = None,
    replace: bool | None = None,
    ratio: int = 1,
    caliper: float | None = None,
    exact: Names = None,
    bins: int | None = None,
    estimand: Population = "att",
    control: object = None,
    arm: object = None,
    ignore: Names = None,
    categorical: Names = None,
    cluster: str | None = None,
    id: str | None = None,
    blank_outcome: BlankOutcome = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
) -> Matching:
    """Give each treated row the `ratio` controls that are most like it in `features`, measured before treatment.

    By default it matches with replacement, and tries distances until the arms are balanced. Giving `distance`,
    `replace` or `caliper` asks for just that match instead, on a logistic propensity unless told otherwise.
    The caliper is in standard deviations of the propensity's log odds. Matches agree on the `exact` columns.
    With the `estimand` "atc" the controls seek matches, and with "ate" both arms do.
    """
    require_features(features, optional=bool(exact))
    require_one_of("estimand", estimand, ("att", "atc", "ate"))
    settings = _settings(distance, replace, ratio, caliper, bins)
    others = {
        "ignore": ignore,
        "categorical": categorical,
        "cluster": cluster,
        "id": id,
        "blank_outcome": blank_outcome,
    }
    roles = Roles.without_need_of_outcome(
        treatment, outcome, features=features, strata=exact, control=control, **others
    )
    with threads(n_jobs):
        stage("Reading the table")
        source = Source.of(as_table(data, roles.columns), roles, arm, fixed_seed(random_state))
        stage("Matching")
        kept = source.usable_rows()
        return Matching(source, settings, kept, *_run(source, kept, settings, estimand), n_jobs, source_paths(data))


def _settings(
    distance: str | None, reuse: bool | None, ratio: int, caliper: float | None, bins: int | None
) -> Settings:
    if distance is not None:
        require_one_of("distance", distance, DISTANCES)
    elif reuse is not None or caliper is not None:
        distance = "logistic"
    if whole_number("ratio", ratio, 1) > MOST_RATIO:
        raise InputError(
            f"ratio is {ratio:,}, and the limit is {MOST_RATIO}. To use all controls, weight them with average_effect."
        )
    if caliper is not None and (finite("caliper", caliper) < 0 or distance == "coarsened"):
        raise InputError(f'caliper is {caliper}. Give a width such as 0.2, with any distance but "coarsened".')
    if bins is not None and (whole_number("bins", bins, 2) > 1000 or distance != "coarsened"):
        raise InputError('bins goes with distance="coarsened", and is at most 1,000.')
    return Settings(
        distance, reuse is None or bool(reuse), int(ratio), None if caliper is None else float(caliper), bins
    )


def _run(source: Source, kept: Mask, settings: Settings, estimand: str) -> tuple[Gauge, Matched]:
    units = source.units(kept)
    gauge = Gauge.of(units.columns, units.treated, estimand)
    return gauge, match_units(units, gauge, settings, estimand)
