"""The columns that worsen a row's prediction most, as `monoreg predict` names them."""

from collections.abc import Mapping, Sequence

from monoreg.backends.sql.expressions import Sql, call, case, is_in, null, number, text
from monoreg.backends.sql.query import Query

_ROUNDING = 1e-12  # A contribution below this is 0, and so no reason.
_MOST_ARGUMENTS = 100  # SQLite's functions take at most 127.


def ranked_reasons(query: Query, adverse: Mapping[str, Sql], count: int) -> list[Sql]:
    """The names of the `count` largest contributions above 0, and then NULL. Ties keep order."""
    values = [query.define(f"{name} contribution", sql) for name, sql in adverse.items()]
    places = [number(place) for place in range(len(values))]
    chosen: list[Sql] = []
    for _ in range(min(count, len(values))):
        left = values
        if chosen:
            pairs = zip(places, values, strict=True)
            left = [case([(is_in(place, chosen), number(0))], value) for place, value in pairs]
        largest = query.define("largest", _greatest(query, [number(_ROUNDING), *left]))
        branches = [(number(_ROUNDING), number(-1)), *zip(left, places, strict=True)]
        chosen = [*chosen, query.define("reason", case(branches, number(-1), of=largest))]
    names = list(zip(places, map(text, adverse), strict=True))
    return [case(names, null(), of=place) for place in chosen] + [null()] * (count - len(chosen))


def _greatest(query: Query, values: Sequence[Sql]) -> Sql:
    if len(values) > _MOST_ARGUMENTS:
        middle = len(values) // 2
        values = [_greatest(query, values[:middle]), _greatest(query, values[middle:])]
    return call("MAX" if query.dialect == "sqlite" else "GREATEST", *values)
