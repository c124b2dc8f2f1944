"""A stand-in for a tensor, whose entries are SQL.

Links and curves are written once, as functions of tensors. Calling one on this gives its SQL.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Union

import numpy as np
import torch

from monoreg.backends.sql.expressions import Sql, binary, call, case, chain, null, number
from monoreg.backends.sql.query import Query

Operand = Union["SqlTensor", torch.Tensor, float]

_LEAST_EXPONENT = -700  # Below about -745, PostgreSQL's EXP raises an error and does not give 0.


class _Sorted(NamedTuple):
    values: SqlTensor


class SqlTensor:
    """One row of SQL expressions, with the methods of a tensor that links and curves use."""

    def __init__(self, query: Query, entries: Any) -> None:
        self.query, self.entries = query, np.asarray(entries, dtype=object)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.stack:
            tensors, axis = args
            return cls(tensors[0].query, np.stack([each.entries for each in tensors], axis))
        if function is torch.cat and kwargs == {"dim": 1}:
            tensors = args[0]
            return cls(tensors[0].query, np.hstack([each.entries for each in tensors]))
        if not isinstance(args[0], cls):
            return NotImplemented
        return getattr(args[0], function.__name__)(*args[1:], **(kwargs or {}))

    def new_tensor(self, values: Any) -> SqlTensor:
        numbers = np.atleast_1d(values.tolist() if isinstance(values, torch.Tensor) else values)
        return SqlTensor(self.query, np.frompyfunc(number, 1, 1)(numbers))

    def double(self) -> SqlTensor:
        return self

    def __getitem__(self, index: Any) -> SqlTensor:
        return SqlTensor(self.query, self.entries[index])

    def __add__(self, other: Operand) -> SqlTensor:
        return self._each(lambda a, b: binary(a, "+", b), other)

    def __mul__(self, other: Operand) -> SqlTensor:
        return self._each(lambda a, b: binary(a, "*", b), other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> SqlTensor:
        return self._each(lambda a, b: binary(a, "-", b), other)

    def __matmul__(self, matrix: torch.Tensor) -> SqlTensor:
        sums = [chain("+", (self * column).entries[0].tolist()) for column in matrix.T]
        return SqlTensor(self.query, [sums])

    def __neg__(self) -> SqlTensor:
        return self * -1

    def __pow__(self, exponent: float) -> SqlTensor:
        return self._each(lambda a, b: call("POWER", a, b), exponent)

    def abs(self) -> SqlTensor:
        return self._each(lambda a: call("ABS", a))

    def relu(self) -> SqlTensor:
        return self._each(lambda a: case([(binary(a, ">", number(0)), a)], number(0)))

    def log(self) -> SqlTensor:
        """NULL for a number that is not above 0, for which some databases raise an error."""
        return self._each(lambda a: case([(binary(a, ">", number(0)), call("LN", a))], null()))

    def exp(self) -> SqlTensor:
        return self._each(self._exp)

    def expm1(self) -> SqlTensor:
        return self.exp() + -1

    def sigmoid(self) -> SqlTensor:
        def of(score: Sql) -> Sql:
            # The exponent is never above 0, so it cannot overflow.
            small = self.query.define("odds", self._exp(binary(number(0), "-", call("ABS", score))))
            larger_or_smaller = case([(binary(score, ">=", number(0)), number(1))], small)
            return binary(larger_or_smaller, "/", binary(number(1), "+", small))

        return self._each(of)

    def softmax(self, axis: int) -> SqlTensor:
        scores = self._named().entries[0]
        top = scores[0]
        for score in scores[1:]:
            top = self._ordered(top, score)[1]
        powers = [self.query.define("power", self._exp(binary(s, "-", top))) for s in scores]
        total = self.query.define("total", chain("+", powers))
        return SqlTensor(self.query, [[binary(power, "/", total) for power in powers]])

    def sort(self, axis: int) -> _Sorted:
        """Each round orders every other pair of neighbours. As many rounds as values sort them."""
        values = self._named().entries[0].tolist()
        for round_number in range(len(values)):
            for k in range(round_number % 2, len(values) - 1, 2):
                values[k : k + 2] = self._ordered(*values[k : k + 2])
        return _Sorted(SqlTensor(self.query, [values]))

    def unbind(self, axis: int) -> list[SqlTensor]:
        return [self[:, column] for column in range(self.entries.shape[1])]

    def _exp(self, exponent: Sql) -> Sql:
        is_tiny = binary(exponent, "<", number(_LEAST_EXPONENT))
        return case([(is_tiny, number(0))], call("EXP", exponent))

    def _ordered(self, one: Sql, other: Sql) -> list[Sql]:
        is_in_order = binary(one, "<=", other)
        pairs = [("lesser", one, other), ("greater", other, one)]
        return [self.query.define(hint, case([(is_in_order, a)], b)) for hint, a, b in pairs]

    def _named(self) -> SqlTensor:
        """The same entries, each defined in the query, so that it can be used several times."""
        define = np.frompyfunc(lambda sql: self.query.define("value", sql), 1, 1)
        return SqlTensor(self.query, define(self.entries))

    def _each(self, function: Callable[..., Sql], *others: Operand) -> SqlTensor:
        operands = [self if others else self._named()]
        operands += [
            each if isinstance(each, SqlTensor) else self.new_tensor(each) for each in others
        ]
        apply = np.frompyfunc(function, len(operands), 1)
        return SqlTensor(self.query, apply(*(each.entries for each in operands)))
