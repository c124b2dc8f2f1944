"""Reading a table's cells as numbers, days and text. This is where the dialects differ."""

import string

import sqlglot
from sqlglot import exp

from monoreg.backends.sql.expressions import Sql, binary, call, case, cast, number, text
from monoreg.backends.sql.query import Query
from monoreg.errors import InputError
from monoreg.schema.cells import SECONDS_A_DAY
from monoreg.schema.levels import BLANKS

# The seconds since 1970 of the cell x: a date, a time or ISO text. A time with no zone is in UTC.
_SECONDS_OF_DATE = {
    "duckdb": "CASE WHEN TYPEOF(x) LIKE '%TIME ZONE' THEN EPOCH(CAST(x AS TIMESTAMPTZ)) "
    "ELSE EPOCH(CAST(x AS TIMESTAMP)) END",
    "postgres": "CASE WHEN CAST(PG_TYPEOF(x) AS TEXT) LIKE '% with time zone' "
    "THEN EXTRACT(EPOCH FROM CAST(x AS TIMESTAMPTZ)) "
    "ELSE EXTRACT(EPOCH FROM CAST(x AS TIMESTAMP)) END",
    "sqlite": "ROUND((JULIANDAY(x) - JULIANDAY('1970-01-01')) * 86400, 3)",
}
_SECONDS_OF_DURATION = {"duckdb": "EPOCH(x)", "postgres": "EXTRACT(EPOCH FROM x)"}
_HAVE_NAN = ("duckdb", "postgres", "snowflake", "spark", "databricks", "bigquery", "redshift")


def as_number(query: Query, name: str, is_boolean: bool = False) -> Sql:
    """A column of numbers or booleans in double precision. NaN is missing, as NULL is."""
    cell = query.column(name)
    if query.dialect == "sqlite":  # Its import of CSV leaves empty text, which a cast makes 0.
        cell = call("NULLIF", cell, text(""))
    if query.dialect == "postgres":  # It casts no boolean to a float, but any type to text.
        cell, is_boolean = cast(cell, "text"), True
    value = cast(cell, "double")
    if is_boolean:
        truths = [(text("true"), number(1)), (text("false"), number(0))]
        value = case(truths, value, of=call("LOWER", cast(cell, "text")))
    if query.dialect in _HAVE_NAN:
        value = call("NULLIF", value, cast(text("NaN"), "double"))
    return value


def as_days(query: Query, name: str, kind: str) -> Sql:
    """A column of the kind "date" as days since 1970, or one of the kind "duration" as days."""
    templates = _SECONDS_OF_DATE if kind == "date" else _SECONDS_OF_DURATION
    if query.dialect not in templates:
        raise InputError(
            f"Column {name!r} holds {kind}s, which the query can read only in the dialects "
            f"{list(templates)}. Fit the model on a number of days in its place."
        )
    seconds = sqlglot.parse_one(templates[query.dialect], read=query.dialect).transform(
        lambda node: query.column(name) if isinstance(node, exp.Column) else node
    )
    return binary(cast(seconds, "double"), "/", number(SECONDS_A_DAY))


def as_text(query: Query, name: str) -> Sql:
    """A column of any type as text."""
    return cast(query.column(name), "text")


def without_blanks(cell: Sql) -> Sql:
    """The text less the characters that do not count in the spelling of a level."""
    for blank in BLANKS:
        character = text(blank) if blank == " " else exp.Chr(expressions=[number(ord(blank))])
        cell = call("REPLACE", cell, character, text(""))
    return cell


def in_lower_case(query: Query, cell: Sql) -> Sql:
    """The text with A to Z lowered. Only SQLite's LOWER leaves other alphabets as they are."""
    if query.dialect == "sqlite":
        return call("LOWER", cell)
    return call("TRANSLATE", cell, text(string.ascii_uppercase), text(string.ascii_lowercase))
