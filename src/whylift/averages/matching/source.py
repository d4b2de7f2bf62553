"""The table behind a match. Unlike a study it needs no outcome, and takes any number of rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from whylift.arrays import Floats, Integers, Mask
from whylift.averages.matching.spaces import Units
from whylift.data.arms import Arms
from whylift.data.columns import Columns, exact_columns
from whylift.data.identifiers import skip_identifier_features
from whylift.data.identity import Ids
from whylift.data.outcomes import read_outcome
from whylift.data.repeats import find_repeated_units
from whylift.data.roles import Roles
from whylift.data.row_keys import compute_number_keys, to_row_keys
from whylift.data.study import Treatment, read_sample
from whylift.data.table import Table
from whylift.data.units import Units as RowUnits
from whylift.errors import InputError, listed, quoted
from whylift.hashing import scramble


@dataclass(frozen=True)
class Source:
    table: Table
    roles: Roles  # its strata are the columns to match exactly
    arms: Arms  # the control, and the one arm compared with it
    arm: Integers  # -1 for a row of neither
    without_arm: int
    of_other_arms: int
    seed: int

    @classmethod
    def of(cls, table: Table, roles: Roles, arm: object, seed: int) -> Source:
        for name in roles.strata:
            table.find(name, "exact")
        roles = skip_identifier_features(table, roles.resolved(table.names))
        if taken := {roles.treatment, *roles.outcomes} & set(roles.strata):
            raise InputError(f"{listed(taken)} cannot be matched exactly: only columns from before treatment can.")
        given = Treatment.read(table, roles)
        given.refuse_many_blanks(roles.treatment, np.ones(table.rows, bool))
        position = given.arms.contrast(arm) + 1
        own = np.where(given.arm == position, 1, -(given.arm != 0).view(np.int8))
        arms = Arms(given.arms.control, (given.arms.all[position],))
        return cls(
            table,
            roles,
            arms,
            own,
            blanks := int(np.count_nonzero(given.arm < 0)),
            int(np.count_nonzero(own < 0)) - blanks,
            seed,
        )

    @property
    def ids(self) -> pl.Series:
        return self.table.identifiers(self.roles.id)

    def usable_rows(self) -> Mask:
        kept = self.arm >= 0
        for name in self.roles.outcomes:
            kept = kept & ~np.isnan(self.outcome(name, self.arm >= 0))
        return kept

    def outcome(self, name: str | None, kept: Mask) -> Floats:
        """For every row of the table."""
        if name is None and len(self.roles.outcomes) != 1:
            raise InputError('Say which outcome to measure, as in effect("spend").')
        name = self.roles.outcomes[0] if name is None else self.table.find(name, "outcome")
        if name in (self.roles.treatment, *self.roles.features, *self.roles.strata):
            raise InputError(
                f"{quoted(name)} was used in the matching, so it cannot be the outcome. Match again with it as "
                "outcome=, which keeps it out of a pattern of features."
            )
        return read_outcome(self.table, name, self.arms, np.where(kept, self.arm, -1), self.roles.blank_outcome)

    def units(self, kept: Mask) -> Units:
        treated, strata = self.arm[kept] == 1, np.zeros(np.count_nonzero(kept), np.int64)
        if treated.all() or not treated.any():
            raise InputError(
                f"No row of {quoted(self.arms.all[not treated.any()])} has an outcome, so there is nothing to compare."
            )
        for name in self.roles.strata:  # a blank matches a blank
            labels = self.table.labels(name)
            by_spelling = np.append(np.argsort(np.argsort(labels.keys)) + 1, 0)[labels.codes[kept]]
            strata = np.unique(strata * (len(labels.keys) + 1) + by_spelling, return_inverse=True)[1]
        columns = exact_columns(self.table, self.roles.features, self.roles.categorical, kept)
        cluster = self._find_clusters(kept, columns, treated)
        row_units = RowUnits.from_table(self.table, self.roles.id, self.roles.cluster).take(kept)
        if cluster is not None and not row_units.groupings:
            row_units = RowUnits((scramble(cluster, "units"),))
        return Units(columns.hide_rare_labels(row_units), treated, strata, cluster, self.seed)

    def _find_clusters(self, kept: Mask, columns: Columns, treated: Mask) -> Integers | None:
        """As in a study: the named clusters, or else repeated ids, or else rows that repeat on continuous features."""
        if self.roles.cluster is not None:
            return read_sample(self.table, self.roles, kept).cluster
        if self.roles.id is not None:
            return Ids.from_table(self.table, self.roles.id, kept).compute_clusters()
        values = {column.label: row for column, row in zip(columns.about, columns.values, strict=True)}
        keys = to_row_keys(compute_number_keys(values | {"": 1.0 * treated}, len(treated)))
        repeats = find_repeated_units(values, (), treated, keys)
        return repeats.unit if repeats else None
