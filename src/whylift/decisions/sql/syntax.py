"""Identifiers, literals and portable functions, in one dialect's syntax."""

import re
from collections.abc import Iterable
from functools import cache, reduce

lazy import sqlglot
lazy from sqlglot import exp

from whylift.data.arms import Arm
from whylift.decisions.sql.dialects import DEFAULT_DIALECT, Dialect
from whylift.errors import InputError, quoted

_HIVE_FAMILY = ("hive", "spark", "databricks")  # these substitute ${variable} in a query's text, even inside quotes
_CONTROL_CHARACTER = r"[\x01-\x1f\x7f]"
_PLAIN_ASCII = re.compile(r"[\w %+\-./:]*", re.ASCII)


def build_identifier(dialect: Dialect, name: str, is_exact: bool = False) -> str:
    """A quoted column name. Unless it `is_exact`, a lowercase name is folded as Snowflake folds an unquoted one."""
    _validate_text(name)
    if dialect.name in _HIVE_FAMILY and "${" in name:
        raise InputError(f'{dialect.title} reads "${{" in the column name {quoted(name)} as a variable. Rename it.')
    if dialect.name == "sqlite":  # which reads a double-quoted name that is not a column as a string
        return "`{}`".format(name.replace("`", "``"))
    if dialect.name == "snowflake" and not is_exact and re.fullmatch("[a-z_][a-z0-9_$]*", name):
        name = name.upper()
    return exp.to_identifier(name, quoted=True).sql(dialect.name)


def build_literal(dialect: Dialect, value: Arm) -> str:
    """A constant of the value's type, which does not depend on the session's escaping mode."""
    if isinstance(value, str):
        _validate_text(value)
        return _build_string(dialect, value)
    if isinstance(value, bool):
        return f"CAST({value:d} AS BIT)" if dialect.name == "tsql" else str(value).upper()
    return transpile_template(dialect, "CAST(:a AS DOUBLE)", repr(value)) if isinstance(value, float) else repr(value)


def build_list(dialect: Dialect, values: Iterable[str]) -> str:
    return f"({', '.join(build_literal(dialect, value) for value in values)})"


def build_case(branches: Iterable[tuple[str, object]], default: object = None) -> str:
    """`branches` holds (condition, result). Without a `default`, the result is otherwise NULL."""
    clauses = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE {clauses}{'' if default is None else f' ELSE {default}'} END"


def build_error(dialect: Dialect, message: str, text: str) -> str:
    """A numeric expression that fails on evaluation. Most engines show `message`, followed by the value of `text`."""
    return dialect.error.format(transpile_template(dialect, ":a || :b", build_literal(dialect, f"{message}: "), text))


def build_replacements(dialect: Dialect, text: str, replacements: Iterable[tuple[str, str]]) -> str:
    for old, new in replacements:
        text = f"REPLACE({text}, {build_literal(dialect, old)}, {build_literal(dialect, new)})"
    return text


def add_default_guards(dialect: Dialect, expression: str, columns: Iterable[str]) -> str:
    """Make an expression of the default dialect fail wherever it could be misread.

    GLOB is a syntax error in the other engines, some of which read double quotes and backslashes differently.
    SQLite reads the double-quoted name of an absent column as a string, which unlike a column depends on letter case.
    """
    if dialect is not DEFAULT_DIALECT or _PLAIN_ASCII.fullmatch(expression.removeprefix("'").removesuffix("'")):
        return expression
    lines = ["CASE WHEN '' GLOB '?' THEN NULL /* DuckDB and SQLite only */"]
    for name in columns:
        spellings = dict.fromkeys([name, name.encode().swapcase().decode()])
        cells = {spelling: f"CAST({build_identifier(dialect, spelling)} AS TEXT)" for spelling in spellings}
        is_string = " AND ".join(f"{cell} = {build_literal(dialect, spelling)}" for spelling, cell in cells.items())
        check = build_case([(is_string, build_error(dialect, "no such column", cells[name]))])
        lines.append(f"WHEN {check} = 0 THEN NULL")
    return "\n".join([*lines, "ELSE", expression, "END"])


def transpile_template(dialect: Dialect, template: str, *arguments: str) -> str:
    """Translate a standard SQL `template`. Its placeholders :a and :b stand for `arguments`, already translated."""
    placeholders = {name: exp.Var(this=argument) for name, argument in zip("ab", arguments, strict=False)}
    return exp.replace_placeholders(_parse_template(template), **placeholders).sql(dialect.name)


@cache
def _parse_template(template: str) -> exp.Expr:
    return sqlglot.parse_one(template)


def _validate_text(text: str) -> None:
    if "\0" in text:
        raise InputError(f"{quoted(text)} contains a NUL character, which SQL cannot express. Remove it from the data.")


def _build_string(dialect: Dialect, text: str) -> str:
    if dialect.name == "mysql" and re.search(rf"{_CONTROL_CHARACTER}|[\\\U00010000-\U0010ffff]", text):
        return f"_utf8mb4 X'{text.encode().hex()}'"  # whatever NO_BACKSLASH_ESCAPES and the connection's charset
    pieces = [text]
    if dialect is not DEFAULT_DIALECT:  # DuckDB and SQLite share no CHR function
        separator = rf"({_CONTROL_CHARACTER})" + r"|(?<=\$)(?=\{)" * (dialect.name in _HIVE_FAMILY)
        pieces = [piece for piece in re.split(separator, text) if piece] or pieces
    parts = [_build_piece(dialect, piece) for piece in pieces]
    return (
        parts[0]
        if len(parts) == 1
        else f"({reduce(lambda *pair: transpile_template(dialect, ':a || :b', *pair), parts)})"
    )


def _build_piece(dialect: Dialect, text: str) -> str:
    if dialect is not DEFAULT_DIALECT and re.fullmatch(_CONTROL_CHARACTER, text):
        return transpile_template(dialect, f"CHR({ord(text)})")
    if dialect.name == "postgres" and "\\" in text:  # whatever standard_conforming_strings
        return "E" + exp.Literal.string(text.replace("\\", "\\\\")).sql(dialect.name)
    return "N" * (dialect.name == "tsql") + exp.Literal.string(text).sql(dialect.name)
