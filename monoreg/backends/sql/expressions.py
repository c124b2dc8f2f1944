"""Short ways to build SQLGlot's expressions.

Names and levels become nodes of the syntax tree and are never pasted into SQL text, so SQLGlot
quotes them for each dialect. Its own operators are avoided because they copy their operands, which
takes quadratic time on a sum of hundreds of trees.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from sqlglot import exp

Sql = exp.Expression

_OPERATORS: dict[str, type[Sql]] = {
    "+": exp.Add,
    "-": exp.Sub,
    "*": exp.Mul,
    "/": exp.Div,
    "=": exp.EQ,
    "<": exp.LT,
    "<=": exp.LTE,
    ">": exp.GT,
    ">=": exp.GTE,
    "AND": exp.And,
    "OR": exp.Or,
}
_LONGEST_CHAIN = (
    50  # Databases limit an expression's depth, and a + b + c is as deep as it is long.
)
_LARGEST_PLAIN_INTEGER = 2**31


def number(value: float) -> Sql:
    """A number. A fraction has an exponent, without which DuckDB would read it as a DECIMAL."""
    size = abs(float(value))
    if size.is_integer() and size < _LARGEST_PLAIN_INTEGER:
        digits = str(int(size))
    else:
        digits = repr(size) if "e" in repr(size) else f"{size!r}e0"
    literal = exp.Literal(this=digits, is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def text(value: str) -> Sql:
    """A string."""
    return exp.Literal.string(value)


def null() -> Sql:
    """NULL."""
    return exp.Null()


def cast(value: Sql, to: str) -> Sql:
    """A cast to one of SQLGlot's types, such as "double" or "text"."""
    return exp.Cast(this=value, to=exp.DataType.build(to))


def call(function: str, *arguments: Sql) -> Sql:
    """A function that has this name in every dialect in which it is used."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def binary(left: Sql, symbol: str, right: Sql) -> Sql:
    """`left symbol right`, with brackets where an operand needs them."""
    return _OPERATORS[symbol](this=_bracketed(left), expression=_bracketed(right))


def chain(symbol: str, operands: Sequence[Sql]) -> Sql:
    """One or more operands with "+", "AND" or "OR" between them."""
    if len(operands) > _LONGEST_CHAIN:
        starts = range(0, len(operands), _LONGEST_CHAIN)
        return chain(symbol, [chain(symbol, operands[k : k + _LONGEST_CHAIN]) for k in starts])
    if len(operands) == 1:
        return operands[0]
    return reduce(partial(_joined, symbol), map(_bracketed, operands))


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql, of: Sql | None = None) -> Sql:
    """The result of the first branch whose condition holds, or whose value is that of `of`."""
    whens = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(this=of, ifs=whens, default=otherwise) if whens else otherwise


def is_null(value: Sql) -> Sql:
    """`value IS NULL`."""
    return exp.Is(this=_bracketed(value), expression=exp.Null())


def is_in(value: Sql, options: Sequence[Sql]) -> Sql:
    """Whether the value is one of one or more options."""
    if len(options) == 1:
        return binary(value, "=", options[0])
    return exp.In(this=_bracketed(value), expressions=list(options))


def negated(condition: Sql) -> Sql:
    """`NOT condition`."""
    return exp.Not(this=_bracketed(condition))


def _joined(symbol: str, left: Sql, right: Sql) -> Sql:
    return _OPERATORS[symbol](this=left, expression=right)


def _bracketed(operand: Sql) -> Sql:
    return (
        exp.Paren(this=operand) if isinstance(operand, exp.Binary | exp.Not | exp.In) else operand
    )
