"""What differs between SQL engines beyond the syntax that sqlglot translates."""

from dataclasses import dataclass, replace

from whylift.errors import InputError, listed, quoted


@dataclass(frozen=True)
class Dialect:
    """Templates are in the engine's own syntax, and `{0}` is a column or an expression."""

    name: str  # sqlglot's
    title: str
    # Text without outer spaces, in a binary collation. Some engines' TRIM removes other whitespace by default.
    text: str
    is_text: str
    # A number whose evaluation fails. `{0}` is the message, which includes a cell so that it is not a constant.
    error: str
    # Only where a cast of invalid text gives 0 or NULL instead of an error.
    is_number: str | None = None
    number: str | None = None  # only where a cast to DOUBLE is wrong
    temporal_text: str = "{0}"  # only where a cast to text is not ISO 8601
    # Only where the text of a zone-aware timestamp is in the session time zone, without its offset.
    instant_text: str | None = None
    has_translate: bool = True
    rounds_float_text: bool = False  # a cast of a float to text keeps 6 digits


_NUMBER_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"

_SPARK = Dialect(
    "spark",
    "Spark SQL",
    # Spark 3 has no COLLATE, and in Spark 4 the cast from BINARY drops the column's collation.
    text="TRIM(CAST(CAST(CAST({0} AS STRING) AS BINARY) AS STRING))",
    is_text="TYPEOF({0}) RLIKE '^(string|char|varchar)'",
    error="CAST(RAISE_ERROR({0}) AS DOUBLE)",
    is_number="TRY_CAST({0} AS DOUBLE) IS NOT NULL",
    instant_text="IF(TYPEOF({0}) = 'timestamp', "
    "DATE_FORMAT(CAST({0} AS TIMESTAMP), 'yyyy-MM-dd HH:mm:ssXXX'), CAST({0} AS STRING))",
)
_SQLITE = Dialect(
    "sqlite",
    "SQLite",
    text="TRIM(CAST({0} AS TEXT))",
    is_text="TYPEOF({0}) = 'text'",
    error="JSON_EXTRACT('0', {0})",
    # The comparison converts text to a number only if all of it is one.
    is_number="(TYPEOF({0}) <> 'text' OR CAST({0} AS DOUBLE) = {0})",
    has_translate=False,
)
_DUCKDB = Dialect(
    "duckdb",
    "DuckDB",
    text="""TRIM(CAST({0} AS TEXT) COLLATE "binary", ' ')""",
    is_text="(TYPEOF({0}) = 'VARCHAR' OR TYPEOF({0}) LIKE 'ENUM%')",
    error="CAST(ERROR({0}) AS DOUBLE)",
)
DEFAULT_DIALECT = replace(
    _DUCKDB,
    title="DuckDB and SQLite",
    is_text="(TYPEOF({0}) IN ('text', 'VARCHAR') OR TYPEOF({0}) LIKE 'ENUM%')",
    error="CAST(JSON({0}) AS DOUBLE)",
    is_number=_SQLITE.is_number,
    has_translate=False,
)
_DIALECTS = (
    Dialect(
        "postgres",
        "PostgreSQL",
        text='TRIM(CAST({0} AS TEXT) COLLATE "C")',
        is_text="CAST(PG_TYPEOF({0}) AS TEXT) !~ 'int$|^integer|^numeric|^real|^double'",
        error="CAST({0} AS DOUBLE PRECISION)",
        temporal_text="TO_JSONB({0}) #>> '{{}}'",  # whatever the session's DateStyle
    ),
    Dialect(
        "mysql",
        "MySQL and MariaDB",
        text="TRIM(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin)",
        is_text="CHARSET({0}) <> 'binary'",
        error="EXP(710 + LENGTH({0}))",
        is_number=f"(CHARSET({{0}}) = 'binary' OR CONVERT({{0}} USING utf8mb4) REGEXP '{_NUMBER_PATTERN}')",
        # A cast of an ENUM gives its index.
        number="IF(CHARSET({0}) = 'binary', CAST({0} AS DOUBLE), CAST(CONCAT({0}) AS DOUBLE))",
        instant_text="IF(CHARSET({0}) = 'binary' AND LENGTH({0}) > 10, "
        "CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL FLOOR(UNIX_TIMESTAMP({0})) SECOND), {0})",
        has_translate=False,
        rounds_float_text=True,
    ),
    Dialect(
        "bigquery",
        "BigQuery",
        text="TRIM(COLLATE(CAST({0} AS STRING), ''), ' ')",
        is_text="TYPEOF({0}) = 'STRING'",
        error="CAST({0} AS FLOAT64)",
    ),
    Dialect(
        "snowflake",
        "Snowflake",
        text="TRIM(COLLATE(CAST({0} AS VARCHAR), ''))",
        is_text="SYSTEM$TYPEOF({0}) LIKE 'VARCHAR%'",
        error="CAST({0} AS DOUBLE)",
    ),
    _SPARK,
    replace(_SPARK, name="databricks", title="Databricks"),
    Dialect(
        "hive",
        "Hive",
        text="TRIM(CAST({0} AS STRING))",
        is_text=_SPARK.is_text,
        error="IF(ASSERT_TRUE({0} IS NULL) IS NULL, 0, 1)",
        is_number="CAST({0} AS DOUBLE) IS NOT NULL",
    ),
    Dialect(
        "trino",
        "Trino",
        text="TRIM(' ' FROM CAST({0} AS VARCHAR))",
        is_text="TYPEOF({0}) LIKE '%char%'",
        error="CAST({0} AS DOUBLE)",
        temporal_text="IF(TYPEOF({0}) LIKE '%with time zone', "
        "CAST(CAST({0} AS TIMESTAMP(12) WITH TIME ZONE) AT TIME ZONE 'UTC' AS VARCHAR), CAST({0} AS VARCHAR))",
    ),
    Dialect(
        "tsql",
        "SQL Server",
        text="TRIM(CAST({0} AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2)",
        is_text="CAST(SQL_VARIANT_PROPERTY({0}, 'BaseType') AS VARCHAR(20)) LIKE '%char'",
        error="CAST({0} AS FLOAT)",
        is_number="CAST({0} AS NVARCHAR(4000)) <> ''",  # an empty string casts to 0
        temporal_text="CONVERT(NVARCHAR(100), {0}, 121)",
        rounds_float_text=True,
    ),
    _DUCKDB,
    _SQLITE,
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}


def get_dialect(name: str | None, parameter: str = "dialect") -> Dialect:
    """None gives the subset that DuckDB and SQLite share. `parameter` is the name for the error message."""
    if name is None:
        return DEFAULT_DIALECT
    if not isinstance(name, str) or name not in DIALECTS:
        raise InputError(f"{parameter} must be one of {listed(DIALECTS)}, got {quoted(name)}.")
    return DIALECTS[name]
