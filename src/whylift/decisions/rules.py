"""A few nested rules on columns as the user has them. Python and the exported SQL apply the same tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal

import numpy as np
import polars as pl

from whylift.arrays import Integers, Mask
from whylift.data.arms import Arm, Arms
from whylift.data.spellings import list_distinct, places_in
from whylift.data.table import Table
from whylift.decisions.sql.dates import DateExpressions
from whylift.decisions.sql.dialects import Dialect, get_dialect
from whylift.decisions.sql.formats import DateFormat, NumberFormat
from whylift.decisions.sql.inference import infer_date_format, infer_number_format
from whylift.decisions.sql.labels import build_label_match, fold_label
from whylift.decisions.sql.numbers import build_number, build_number_match
from whylift.decisions.sql.syntax import add_default_guards, build_identifier, build_literal
from whylift.errors import InputError, listed, quoted

_HUGE = 1e308  # a database may put NaN above all numbers, so an open end needs one


@dataclass(frozen=True)
class Range:
    """A number or a date below `cut`, or else from it up. Without a cut, any at all. Every test fails a blank."""

    feature: str
    kind: Literal["number", "date"]
    cut: float | None
    below: bool = True
    source_format: NumberFormat | DateFormat | None = None  # of the training column

    def holds(self, table: Table, column: str) -> Mask:
        values = np.asarray(table.days(column) if self.kind == "date" else table.numbers(column), np.float64)
        cut = _HUGE if self.cut is None else self.cut
        return values < cut if self.below else (values >= cut) & (values <= _HUGE)

    @property
    def _cut(self) -> str:
        assert self.cut is not None
        return str(np.datetime64(int(self.cut), "D")) if self.kind == "date" else repr(self.cut).removesuffix(".0")

    def __str__(self) -> str:
        return f"{self.feature} " + ("is known" if self.cut is None else f"{'<' if self.below else '>='} {self._cut}")

    def inspect_source(self, table: Table, column: str) -> dict[str, Any]:
        """The fields that describe the training column."""
        infer_format = infer_date_format if self.kind == "date" else infer_number_format
        return {"source_format": infer_format(table, column)}

    def build_sql(self, dialect: Dialect, column: str) -> str:
        if self.source_format and not self.source_format.is_supported:
            raise InputError(
                f"SQL cannot parse the text format of the {self.kind}s in column {quoted(self.feature)}. "
                f"Convert the column to a {self.kind} type, in the training data and the database, and fit again."
            )
        if self.kind == "date":
            return self._build_date_sql(dialect, column)
        assert not isinstance(self.source_format, DateFormat)
        number = build_number(dialect, column, self.source_format)
        if self.cut is None:
            return f"{number} < {_HUGE}"
        return f"{number} < {self._cut}" if self.below else f"{number} BETWEEN {self._cut} AND {_HUGE}"

    def _build_date_sql(self, dialect: Dialect, column: str) -> str:
        if self.source_format is None and dialect.instant_text:
            raise InputError(
                f"{dialect.title} needs to know whether column {quoted(self.feature)} has a time zone, which this "
                "model file is too old to record. Fit the model again."
            )
        assert not isinstance(self.source_format, NumberFormat)
        expressions = DateExpressions(dialect, column, self.source_format or DateFormat(has_time=True))
        if self.cut is None:
            return f"{expressions.build_local_date()} IS NOT NULL"
        return expressions.build_comparison("<" if self.below else ">=", date.fromisoformat(self._cut))


@dataclass(frozen=True)
class OneOf:
    """A label among `levels`, in any letter case and with any outer spaces."""

    feature: str
    levels: tuple[str, ...]
    spellings: tuple[str, ...]  # folded
    source_type: Literal["text", "fractional", "date", "timestamp"] = "text"  # engines spell the last three apart

    @classmethod
    def from_spellings(cls, feature: str, levels: list[str], spellings: list[str]) -> OneOf:
        return cls(feature, tuple(levels), tuple(sorted(set(map(fold_label, spellings)))))

    def holds(self, table: Table, column: str) -> Mask:
        text = table.series(column).cast(pl.String)
        spellings = list_distinct(text)
        is_match = [fold_label(spelling) in self.spellings for spelling in spellings.to_list()]
        return np.array([*is_match, False])[places_in(spellings, text)]

    def __str__(self) -> str:
        return f"{self.feature} is {' or '.join(map(quoted, self.levels))}"

    def inspect_source(self, table: Table, column: str) -> dict[str, Any]:
        """The fields that describe the training column."""
        dtype = table.series(column).dtype
        if dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale):
            return {"source_type": "fractional"}
        return {"source_type": "timestamp" if dtype == pl.Datetime else "date" if dtype == pl.Date else "text"}

    def build_sql(self, dialect: Dialect, column: str) -> str:
        if self.source_type == "timestamp":
            raise InputError(
                f"SQL cannot match the timestamps in column {quoted(self.feature)} as labels. "
                "Remove it from categorical, or convert it to dates or text, and fit again."
            )
        if self.source_type == "fractional":
            return build_number_match(dialect, column, map(float, self.spellings))
        if self.source_type == "date":
            column = f"({dialect.temporal_text.format(column)})"
        return build_label_match(dialect, column, self.spellings)


Test = Range | OneOf


@dataclass(frozen=True)
class Split:
    test: Test
    then: Split | int  # a leaf is an arm's position
    otherwise: Split | int


@dataclass(frozen=True, repr=False)
class Rules:
    arms: Arms
    root: Split | int

    def choose(self, table: Table, columns: Mapping[str, str] | None = None) -> Integers:
        """Each row's arm, by position. `columns` says what the table calls each feature."""

        def below(node: Split | int) -> Integers:
            if isinstance(node, int):
                return np.full(table.rows, node)
            column = columns[node.test.feature] if columns else node.test.feature
            return np.where(node.test.holds(table, column), below(node.then), below(node.otherwise))

        return below(self.root)

    def collect_feature_names(self) -> set[str]:
        def collect_below(node: Split | int) -> set[str]:
            if isinstance(node, int):
                return set()
            return {node.test.feature} | collect_below(node.then) | collect_below(node.otherwise)

        return collect_below(self.root)

    def to_text(self) -> str:
        """A blank fails every test, and so falls to "otherwise"."""
        return self._written(lambda arm: f"give {quoted(arm)}", lambda test: f"if {test}:", "otherwise:", "")

    def record_sources(self, table: Table, columns: Mapping[str, str]) -> Rules:
        """These rules, with the types and text formats of the training columns, which their SQL depends on."""
        source_fields: dict[str, dict[str, Any]] = {}

        def record_below(node: Split | int) -> Split | int:
            if isinstance(node, int):
                return node
            if (feature := node.test.feature) not in source_fields:
                source_fields[feature] = node.test.inspect_source(table, columns[feature])
            test = replace(node.test, **source_fields[feature])
            return Split(test, record_below(node.then), record_below(node.otherwise))

        return replace(self, root=record_below(self.root))

    def to_sql(self, dialect: str | None = None, *, columns: Mapping[str, str] | None = None) -> str:
        """A CASE expression for each row's arm, to put in a SELECT.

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
        target, renamed = get_dialect(dialect), columns or {}
        names = {feature: renamed.get(feature, feature) for feature in sorted(self.collect_feature_names())}
        identifiers = {feature: build_identifier(target, name, feature in renamed) for feature, name in names.items()}
        if len({name.lower() for name in names.values()}) < len(names) and target.name != "postgres":
            raise InputError(
                f"{target.title} may not distinguish the columns {listed(names.values())} by letter case. "
                "Rename one, and pass its name in columns."
            )
        expression = self._written(
            lambda arm: build_literal(target, arm),
            lambda test: f"CASE WHEN {test.build_sql(target, identifiers[test.feature])} THEN",
            "ELSE",
            "END",
        )
        return add_default_guards(target, expression, names.values())

    def _written(self, leaf: Callable[[Arm], str], start: Callable[[Test], str], middle: str, end: str) -> str:
        def lines(node: Split | int, indent: str) -> list[str]:
            if isinstance(node, int):
                return [indent + leaf(self.arms.all[node])]
            then, otherwise = (lines(side, indent + "    ") for side in (node.then, node.otherwise))
            return [indent + start(node.test), *then, indent + middle, *otherwise, *[indent + end] * bool(end)]

        return "\n".join(lines(self.root, ""))

    def __repr__(self) -> str:
        return self.to_text()
