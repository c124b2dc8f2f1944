"""The outputs of a term, as SQL."""

from collections.abc import Callable, Sequence

import numpy as np

from monoreg.backends.sql.expressions import Sql, binary, chain, number
from monoreg.backends.sql.parts import part_scores
from monoreg.backends.sql.query import Query
from monoreg.backends.sql.source import Source, no_sql_form
from monoreg.backends.sql.tensor import SqlTensor
from monoreg.ir.parts import ModulePart, Part
from monoreg.ir.terms import Affine, Link, Member, Stack, Sum, Term


class TermWriter:
    """Defines the outputs of terms in a query, each term once."""

    def __init__(self, query: Query, source: Source) -> None:
        self.query, self.source = query, source
        self._known: dict[Term, list[Sql]] = {}

    def outputs(self, term: Term) -> list[Sql]:
        """What `term.evaluate` gives for a row."""
        if term not in self._known:
            hint = "score" if isinstance(term, Part) else "output"
            self._known[term] = [self.query.define(hint, sql) for sql in self._write(term)]
        return self._known[term]

    def _write(self, term: Term) -> list[Sql]:
        if isinstance(term, ModulePart):
            obstacle = f"it holds a network ({type(term.module).__name__})"
            inputs = self.source.feature_values(self.query)
            if inputs is None:
                raise no_sql_form(obstacle)
            return self._call(term.module, inputs, obstacle)
        if isinstance(term, Part):
            return part_scores(term, self.source)
        inner = [self.outputs(child) for child in term.children]
        if isinstance(term, Stack | Member):
            return [sql for outputs in inner for sql in outputs]
        if isinstance(term, Sum):
            return [weighted_sum(outputs, term.weights) for outputs in zip(*inner, strict=True)]
        if isinstance(term, Affine):
            columns = zip(term.matrix.T, np.broadcast_to(term.offset, term.width), strict=True)
            return [weighted_sum(inner[0], weights, offset) for weights, offset in columns]
        if isinstance(term, Link):
            return self._call(term.function, inner[0], f"its link ({term.name}) is none of SQL's")
        raise no_sql_form(f"it holds a {type(term).__name__}")

    def _call(self, function: Callable[..., object], inputs: list[Sql], obstacle: str) -> list[Sql]:
        try:
            result = function(SqlTensor(self.query, [inputs]))
        except (AttributeError, TypeError, ValueError) as error:  # It does more than the stand-in.
            raise no_sql_form(obstacle) from error
        assert isinstance(result, SqlTensor)
        return result.entries.ravel().tolist()


def weighted_sum(values: Sequence[Sql], weights: Sequence[float], offset: float = 0.0) -> Sql:
    """The values times their weights, plus the offset."""
    terms = [number(offset)] if offset else []
    for value, weight in zip(values, weights, strict=True):
        if weight:
            terms.append(value if weight == 1 else binary(number(weight), "*", value))
    return chain("+", terms or [number(0)])
