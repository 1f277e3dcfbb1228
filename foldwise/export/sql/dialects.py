"""What each engine spells in its own way. In a template, {} or {0} stands for the first operand."""

from dataclasses import dataclass

from foldwise.core.errors import InputError, suggestion


@dataclass(frozen=True)
class Dialect:
    """The SQL templates and the limits of one database engine."""

    name: str  # SQLGlot's name for the dialect.
    title: str
    seconds: str  # Whole seconds since 1970 of a timestamp.
    is_text: str  # Whether a cell's type is text.
    error: str = "ERROR({})"  # Ends the statement with this message, at the latest when cast to a number.
    timestamp: str = "CAST({} AS TIMESTAMP)"  # Text without an offset, as the same clock time.
    in_utc: str = "(CAST({} AS TIMESTAMPTZ) AT TIME ZONE 'UTC')"  # Text with an offset, as a time in UTC.
    # A time in UTC as the clock of a region, and a time so many minutes later. SQLite knows no regions.
    in_region: str = "(({} AT TIME ZONE 'UTC') AT TIME ZONE {})"
    later: str = "({} + INTERVAL '{} minutes')"
    microseconds: str = ""  # Microseconds since 1970. Without it, features of events are refused.
    from_seconds: str = ""  # The timestamp that lies so many whole seconds after 1970.
    months_earlier: str = "({} - INTERVAL '{} months')"  # From 31 March, that is the last day of February.
    date_part: str = "EXTRACT({1} FROM {0})"
    weekday: str = "EXTRACT(DOW FROM {})"  # From 0 for Sunday.
    matches: str = ""  # Whether a regular expression is found in text.
    replaces: str = "REGEXP_REPLACE({}, {}, {})"  # Text with each match of a regular expression replaced.
    first_group: str = r"\1"  # How such a replacement refers to the pattern's first group.
    splits: str = ""  # A row for each part of a text between the signs |. Without it, words are refused.
    composes: str = ""  # Text in Unicode's form NFC.
    log10: str = "LOG10({})"
    greatest: str = "GREATEST"
    least: str = "LEAST"
    by_code_point: str = "{}"  # Text that sorts as it does in DuckDB, whatever the database's language.
    keeps_case: bool = False  # Quoted names that differ only in case are two names.
    materializes: bool = False  # Without MATERIALIZED, the engine recomputes a column at every use.
    longest_statement: int | None = None  # In bytes, with comments and spaces.


DUCKDB = Dialect(
    "duckdb",
    "DuckDB",
    seconds="FLOOR(EPOCH({}))",
    microseconds="EPOCH_US({})",
    from_seconds="MAKE_TIMESTAMP({} * 1000000)",
    is_text="(TYPEOF({0}) = 'VARCHAR' OR TYPEOF({0}) LIKE 'ENUM%')",
    matches="REGEXP_MATCHES({}, {})",
    splits="UNNEST(STRING_SPLIT({}, '|'))",
    composes="NFC_NORMALIZE({})",
    replaces="REGEXP_REPLACE({}, {}, {}, 'g')",
)
POSTGRES = Dialect(
    "postgres",
    "PostgreSQL",
    seconds="FLOOR(EXTRACT(EPOCH FROM {}))",
    microseconds="EXTRACT(EPOCH FROM {}) * 1000000",
    from_seconds="(TIMESTAMP '1970-01-01' + {} * INTERVAL '1 second')",
    is_text="CAST(PG_TYPEOF({}) AS TEXT) IN ('text', 'character varying', 'character')",
    error="{}",
    matches="{} ~ {}",
    splits="UNNEST(STRING_TO_ARRAY({}, '|'))",
    composes="NORMALIZE({}, NFC)",
    replaces="REGEXP_REPLACE({}, {}, {}, 'g')",
    log10="LOG({})",
    by_code_point='({} COLLATE "C")',
    keeps_case=True,
    materializes=True,
)
SQLITE = Dialect(
    "sqlite",
    "SQLite",
    seconds="STRFTIME('%s', {})",
    microseconds="STRFTIME('%s', {0}) * 1000000 + SUBSTR(STRFTIME('%f', {0}), 4) * 1000",
    from_seconds="DATETIME({}, 'unixepoch')",
    # SQLite's month arithmetic overflows: a month before 31 March is 3 March.
    months_earlier="MIN(DATE({0}, '-{1} months'), DATE({0}, 'start of month', '-{1} months', '+1 month', "
    "'-1 day')) || SUBSTR({0}, 11)",
    is_text="TYPEOF({}) = 'text'",
    # SQLite casts anything, and has no function for raising an error.
    error="JSON_EXTRACT('[]', {})",
    timestamp="STRFTIME('%Y-%m-%d %H:%M:%f', {})",
    in_region="",
    later="STRFTIME('%Y-%m-%d %H:%M:%f', {}, '{} minutes')",
    weekday="STRFTIME('%w', {})",
    greatest="MAX",
    least="MIN",
    materializes=True,
)
BIGQUERY = Dialect(
    "bigquery",
    "BigQuery",
    seconds="UNIX_SECONDS({})",
    microseconds="UNIX_MICROS({})",
    from_seconds="TIMESTAMP_SECONDS({})",
    months_earlier="TIMESTAMP(DATETIME_SUB(DATETIME({}, 'UTC'), INTERVAL {} MONTH), 'UTC')",
    is_text="TYPEOF({}) = 'STRING'",
    error="{}",
    timestamp="TIMESTAMP(CAST({} AS DATETIME), 'UTC')",
    in_utc="CAST({} AS TIMESTAMP)",
    in_region="TIMESTAMP(DATETIME({}, {}), 'UTC')",
    later="TIMESTAMP_ADD({}, INTERVAL {} MINUTE)",
    date_part="EXTRACT({1} FROM {0} AT TIME ZONE 'UTC')",
    weekday="(EXTRACT(DAYOFWEEK FROM {} AT TIME ZONE 'UTC') - 1)",
    matches="REGEXP_CONTAINS({}, {})",
    longest_statement=1_024_000,
)
SNOWFLAKE = Dialect(
    "snowflake",
    "Snowflake",
    seconds="DATE_PART(EPOCH_SECOND, {})",
    microseconds="DATE_PART(EPOCH_MICROSECOND, {})",
    from_seconds="TO_TIMESTAMP_NTZ({}, 0)",
    months_earlier="DATEADD(MONTH, -{1}, {0})",
    is_text="IS_VARCHAR(TO_VARIANT({}))",
    error="{}",
    timestamp="CAST({} AS TIMESTAMP_NTZ)",
    in_utc="CAST(CONVERT_TIMEZONE('UTC', CAST({} AS TIMESTAMP_TZ)) AS TIMESTAMP_NTZ)",
    in_region="CONVERT_TIMEZONE('UTC', {1}, {0})",
    weekday="(DAYOFWEEKISO({}) % 7)",
    matches="REGEXP_INSTR({}, {}) > 0",
    log10="LOG(10, {})",
    keeps_case=True,
)
SPARK = Dialect(
    "spark",
    "Spark",
    # Spark's own functions for this depend on the session's time zone.
    seconds="(UNIX_DATE(CAST({0} AS DATE)) * 86400L + HOUR({0}) * 3600 + MINUTE({0}) * 60 + SECOND({0}))",
    is_text="TYPEOF({}) = 'string'",
    error="RAISE_ERROR({})",
    timestamp="CAST({} AS TIMESTAMP_NTZ)",
    in_utc="(CAST('1970-01-01' AS TIMESTAMP_NTZ) "
    "+ INTERVAL '0.000001' SECOND * UNIX_MICROS(CAST({} AS TIMESTAMP)))",
    in_region="CONVERT_TIMEZONE('UTC', {1}, {0})",
    weekday="(DAYOFWEEK(CAST({} AS DATE)) - 1)",
    matches="{} RLIKE {}",
    first_group="$1",
    splits="EXPLODE(SPLIT({}, '[|]'))",
)
DIALECTS = {dialect.name: dialect for dialect in (DUCKDB, POSTGRES, SQLITE, BIGQUERY, SNOWFLAKE, SPARK)}


def find_dialect(name: str) -> Dialect:
    key = name.lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        raise InputError(f"There is no dialect {name!r}. {suggestion(key, DIALECTS)}")
    return DIALECTS[key]
