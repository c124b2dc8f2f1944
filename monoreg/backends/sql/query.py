"""One SELECT that adds columns to a table, by way of named values that it does not show."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlglot import Dialect, exp
from sqlglot.errors import ErrorLevel

from monoreg.backends.sql.expressions import Sql, number
from monoreg.errors import InputError

# These can leave columns out of a `*`. The others compute each result in a subquery of its own.
_CAN_EXCLUDE = ("duckdb", "bigquery", "snowflake", "databricks", "spark", "clickhouse", "redshift")
_ROWS = "scored"  # the alias of the table, and of each step that adds values to it
_PREFIX = "monoreg_"


class _Value(NamedTuple):
    """A named value. Those of one step read only the table and the values of earlier steps."""

    sql: Sql
    step: int
    needs: frozenset[str]


class Query:
    """Collects the values that the results are computed from, so that each is written once.

    >>> from monoreg.backends.sql.expressions import binary
    >>> query = Query("duckdb")
    >>> twice = query.define("twice", binary(query.column("x"), "*", number(2)))
    >>> "AS monoreg_0_twice" in query.select(["loans"], {"result": twice})
    True
    """

    def __init__(self, dialect: str) -> None:
        try:
            Dialect.get_or_raise(dialect)
        except ValueError as error:
            raise InputError(
                f"dialect is {dialect!r}. Give 'duckdb', 'sqlite', 'postgres' or another of "
                "SQLGlot's dialects."
            ) from error
        self.dialect = dialect
        self.columns_read: list[str] = []
        self._values: dict[str, _Value] = {}

    def column(self, name: str) -> Sql:
        """A column of the table."""
        if name not in self.columns_read:
            self.columns_read.append(name)
        return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier(_ROWS))

    def define(self, hint: str, sql: Sql) -> Sql:
        """Name a value, and return what stands for it. `hint` is for a reader of the query."""
        if isinstance(sql, exp.Column | exp.Literal):
            return sql
        # PostgreSQL cuts a name at 63 bytes. The number before the hint keeps the names distinct.
        name = f"{_PREFIX}{len(self._values)}_{re.sub('[^a-z0-9]+', '_', hint.lower())[:30]}"
        needs = self._needed_by(sql)
        step = 1 + max((self._values[each].step for each in needs), default=0)
        self._values[name] = _Value(sql, step, needs)
        return exp.column(name)

    def select(self, table: Sequence[str], results: Mapping[str, Sql]) -> str:
        """The text of the query: all the columns of the table, and then the results."""
        *catalog_and_schema, name = (exp.to_identifier(part, quoted=True) for part in table)
        places = dict(zip(("db", "catalog"), reversed(catalog_and_schema), strict=False))
        source = _aliased(exp.Table(this=name, **places))
        if self.dialect in _CAN_EXCLUDE:
            query = self._in_steps(source, results)
        else:
            named = [_named(self._as_subquery(sql), key) for key, sql in results.items()]
            star = exp.Column(this=exp.Star(), table=exp.to_identifier(_ROWS))
            query = exp.select(star, *named, copy=False).from_(source, copy=False)
        return query.sql(self.dialect, pretty=True, unsupported_level=ErrorLevel.RAISE)

    def _needed_by(self, *expressions: Sql) -> frozenset[str]:
        """The names of the values that some expressions read, directly or through others."""
        columns = (column for sql in expressions for column in sql.find_all(exp.Column))
        direct = {column.name for column in columns if not column.table}
        return frozenset(direct.union(*(self._values[name].needs for name in direct)))

    def _steps(self, *expressions: Sql) -> list[list[exp.Alias]]:
        needed = self._needed_by(*expressions)
        steps: dict[int, list[exp.Alias]] = {}
        for name, value in self._values.items():
            if name in needed:
                alias = exp.Alias(this=value.sql, alias=exp.to_identifier(name))
                steps.setdefault(value.step, []).append(alias)
        return [steps[step] for step in sorted(steps)]

    def _in_steps(self, source: exp.Table, results: Mapping[str, Sql]) -> exp.Select:
        """Each step adds its values to the rows, and the last leaves them out again."""
        steps, selects = self._steps(*results.values()), {}
        for position, values in enumerate(steps):
            name = f"{_PREFIX}step_{position}"
            selects[name] = exp.select(exp.Star(), *values, copy=False).from_(source, copy=False)
            source = _aliased(exp.to_table(name))
        hidden = [exp.column(each.alias) for values in steps for each in values]
        star = exp.Star()
        # SQLGlot has renamed this argument from "except" to "except_".
        star.set(next(key for key in exp.Star.arg_types if key.startswith("except")), hidden)
        named = [_named(sql, key) for key, sql in results.items()]
        return _after(selects, exp.select(star, *named, copy=False).from_(source, copy=False))

    def _as_subquery(self, result: Sql) -> Sql:
        """The steps for one row of the table, which they read from the query around them."""
        selects: dict[str, exp.Select] = {}

        def from_last_step(*values: Sql) -> exp.Select:
            select = exp.select(*values, copy=False)
            return select.from_(exp.to_table([*selects][-1]), copy=False) if selects else select

        for position, values in enumerate(self._steps(result)):
            select = from_last_step(*([exp.Star()] if selects else []), *values)
            if self.dialect in ("sqlite", "postgres"):
                # An offset keeps them from pasting each value's formula into every use of it.
                select = select.limit(1, copy=False).offset(number(0), copy=False)
            selects[f"{_PREFIX}step_{position}"] = select
        return exp.Subquery(this=_after(selects, from_last_step(result)))


def _after(steps: Mapping[str, exp.Select], last: exp.Select) -> exp.Select:
    for name, select in steps.items():
        last = last.with_(name, as_=select, copy=False)
    return last


def _aliased(table: exp.Table) -> exp.Table:
    table.set("alias", exp.TableAlias(this=exp.to_identifier(_ROWS)))
    return table


def _named(sql: Sql, name: str) -> exp.Alias:
    return exp.Alias(this=sql, alias=exp.to_identifier(name, quoted=True))
