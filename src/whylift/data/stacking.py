"""A log and a trial that came as two tables, read as one: the log's rows, then the trial's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from whylift.arrays import Floats
from whylift.data.identifiers import skip_identifier_features
from whylift.data.labels import find_column, matches
from whylift.data.roles import Roles
from whylift.data.study import open_table
from whylift.data.table import Data, Kind, Table, as_table
from whylift.errors import InputError, listed


@contextmanager
def within(source: str) -> Iterator[None]:
    """Errors say which source they are about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the {source}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Stacked(Table):
    """Each part parses its own text, since two files may spell numbers and dates differently."""

    log: Table
    trial: Table  # under the log's column names

    def infer(self, name: str) -> tuple[Kind, Floats | None]:
        with within("log"):
            kind, numbers = self.log.infer(name)
        if numbers is None:
            return kind, None
        with within("trial"):
            return kind, np.concatenate([numbers, (self.trial.days if kind == "date" else self.trial.numbers)(name)])

    def numbers(self, name: str) -> Floats:
        return self._of_both(lambda part: part.numbers(name))

    def days(self, name: str) -> Floats:
        return self._of_both(lambda part: part.days(name))

    def identifiers(self, id_column: str | None) -> pl.Series:
        return (
            self.series(id_column)
            if id_column
            else pl.concat([part.identifiers(None) for part in (self.log, self.trial)])
        )

    def _of_both(self, read: Callable[[Table], Floats]) -> Floats:
        with within("log"):
            first = read(self.log)
        with within("trial"):
            return np.concatenate([first, read(self.trial)])


def for_the_log(roles: Roles) -> Roles:
    """The known odds, and the dates to hold out by, describe the trial alone."""
    return replace(roles, strata=[], propensity=None, date=None)


def open_tables(data: Data, trial: Data, roles: Roles) -> tuple[Table, Roles]:
    """As `open_table`, with the rows of `trial` below, if there is one."""
    if trial is None:
        return open_table(data, roles)
    with within("trial"):
        second = as_table(trial, roles.columns)
    with within("log"):
        log = for_the_log(roles)
        first = as_table(data, log.columns, lambda names: log.resolved(names, elsewhere=second.names).columns)
    roles, spelled = stacked_roles(roles, first.names, second.names)
    renamed = replace(second, fetch=lambda name: second.fetch(spelled.get(name, name)))

    def fetch(name: str) -> pl.Series:
        return pl.concat([part.series(name).to_frame() for part in (first, renamed)], how="vertical_relaxed")[:, 0]

    from_file, rows = first.from_file or second.from_file, first.rows + second.rows
    table = Stacked(
        first.names, rows, fetch, first.native, from_file=from_file, same_rows=False, log=first, trial=renamed
    )
    return table, skip_identifier_features(table, roles)


def stacked_roles(roles: Roles, in_log: list[str], in_trial: list[str]) -> tuple[Roles, dict[str, str]]:
    """The roles as the log spells its columns, and what the trial calls each."""
    if roles.trial_column:
        raise InputError("Give either --trial, for a trial in a table of its own, or --trial-column.")
    with within("log"):
        shared = for_the_log(roles).resolved(in_log, elsewhere=in_trial)
    with within("trial"):
        own = roles.resolved(in_trial, elsewhere=in_log)
    _require_same_features(shared.features, own)
    roles = replace(shared, strata=own.strata, propensity=own.propensity, date=own.date)
    return roles, {name: find_column(name, in_trial, "trial's") for name in roles.columns}


def _require_same_features(in_log: list[str], trial: Roles) -> None:
    in_trial = [name for name in trial.features if name not in (*trial.strata, trial.date) or matches(name, in_log)]
    differences = [
        f"only the {source} has {listed(extra)}"
        for source, own, other in (("log", in_log, in_trial), ("trial", in_trial, in_log))
        if (extra := [name for name in own if not matches(name, other)])
    ]
    if differences:
        raise InputError(
            f"The two tables' features differ: {', and '.join(differences)}. Rename those, or list them in --ignore."
        )
