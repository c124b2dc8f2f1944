"""The additive model, and how it is fitted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.ir.features import Features
from monoreg.ir.parts import AdditivePart, LookupTable, ModulePart, Part
from monoreg.ir.terms import Sum, Term
from monoreg.models.additive.axes import Axis
from monoreg.models.additive.curves import Hinges
from monoreg.models.additive.lookup import ScoreTable
from monoreg.models.additive.pairs import Pairs, checked_pairs
from monoreg.models.additive.selection import fit_terms
from monoreg.models.additive.terms import CurvedTerm
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import FitContext, FitResult, Learner

# Bands grow with the root of the rows, up to a table that fits on a page.
_BANDS_PER_ROOT_ROW, _FEWEST_BANDS, _MOST_BANDS = 0.8, 8, 40


class AdditiveModel(Assembled, Learner):
    """An estimator's `model` that is a scorecard: a table for each column, and for a few pairs.

    The scores add up on the link's scale, so `estimator.tables()` is the whole model, and
    `explain` is exact. Each table keeps the constraints by itself. The fit is convex, its
    penalties are chosen by cross-validation, and it uses neither the seed nor a trainer.

    Args:
        pairs: How many pairs of columns get a table, or a list such as `[("age", "power")]`.
        bands: The most bands that a column of numbers is cut into. "auto" gives 8 to 40.
        intercept, tables, curves: What a fit has found. Only saved models need these.

    >>> from functools import partial
    >>> from monoreg.models import MonotoneRegressor
    >>> x = np.random.default_rng(0).random((200, 2))
    >>> model = MonotoneRegressor(increasing=[0], model=partial(AdditiveModel, pairs=1))
    >>> list(model.fit(x, x[:, 0] * x[:, 1]).tables())
    ['base', 'x0', 'x1', 'x0 & x1']
    """

    level_codes = True
    cross_validates = True

    def __init__(
        self,
        pairs: Pairs = 0,
        bands: int | Literal["auto"] = "auto",
        *,
        intercept: float = 0.0,
        tables: Sequence[Mapping[str, Any]] = (),
        curves: Sequence[Hinges] = (),
    ) -> None:
        super().__init__(
            pairs=pairs, bands=bands, intercept=intercept, tables=tables, curves=list(curves)
        )
        self.pairs, self.intercept = pairs, intercept
        self.tables = [ScoreTable.from_json(each) for each in tables]
        self.curves = nn.ModuleList(curves)
        self._lookups = tuple(table.as_lookup() for table in self.tables)

    @classmethod
    def learn(  # type: ignore[override]
        cls, context: FitContext, pairs: Pairs = 0, bands: int | Literal["auto"] = "auto"
    ) -> FitResult:
        fit = fit_terms(context, _axes(context, bands), checked_pairs(pairs, context))
        intercept, tables, curves = fit.state.intercept, [], []
        for term, coefficients in zip(fit.terms, fit.state.coefficients, strict=True):
            if isinstance(term, CurvedTerm):
                curves.append(_hinges(term, coefficients, context))
                intercept -= curves[-1].offset
            else:
                table, mean = ScoreTable.of(term.axes, term.block.values(coefficients))
                tables.append(table.to_json())
                intercept += mean
        model = cls(fit.pairs, bands, intercept=float(intercept), tables=tables, curves=curves)
        return FitResult(model, out_of_fold_outputs=torch.from_numpy(fit.out_of_fold)[:, None])

    def forward(self, x: Tensor) -> Tensor:
        rows, total = x.detach().cpu().double().numpy(), np.full((len(x), 1), self.intercept)
        for table in self._lookups:
            total += table.scores(rows)
        return sum((curve(x) for curve in self.curves), torch.from_numpy(total).to(x.device))

    def as_term(self, features: Features, width: int) -> Term:
        """The tables, for the audit and the exports."""
        part = AdditivePart(features, self._lookups, np.array([self.intercept]))
        parts = [part, *(_curve_part(curve, features) for curve in self.curves)]
        return part if len(parts) == 1 else Sum(parts, [1.0] * len(parts))

    def parts_by_column(
        self, features: Features, sources: Sequence[Set[int]]
    ) -> dict[int, list[Part]]:
        """Each raw column's exact contribution, given the columns that each input comes from.

        What a derived input contributes is shared equally among its columns.
        """
        lookups: dict[int, list[LookupTable]] = defaultdict(list)
        for table in self.tables:
            first, last = sources[table.inputs[0]], sources[table.inputs[-1]]
            if first & last:  # A column that moves both inputs keeps its direction only in the sum.
                shares = [(first | last, table.as_lookup())]
            else:
                shares = [(sources[position], each) for position, each in table.contributions()]
            for columns, lookup in shares:
                for column in sorted(columns):
                    lookups[column].append(replace(lookup, values=lookup.values / len(columns)))
        parts: dict[int, list[Part]] = defaultdict(list)
        for column, own in lookups.items():
            parts[column].append(AdditivePart(features, tuple(own), np.zeros(1)))
        for curve in self.hinges():
            parts[min(sources[curve.input])].append(_curve_part(curve, features))
        return dict(parts)

    def hinges(self) -> list[Hinges]:
        """The terms of the convex and concave columns."""
        return [curve for curve in self.curves if isinstance(curve, Hinges)]

    def count_parameters(self) -> int:
        """The number of scores in the tables."""
        bends = sum(len(curve.knots) for curve in self.hinges())
        return 1 + sum(table.scores.size for table in self.tables) + bends


def _axes(context: FitContext, bands: int | str) -> list[Axis]:
    """The inputs that vary. A level has a score of its own, so its mean target is not needed."""
    x, weight = context.train.x.numpy(), context.train.weight.double().numpy()
    if bands == "auto":
        bands = int(np.clip(_BANDS_PER_ROOT_ROW * len(x) ** 0.5, _FEWEST_BANDS, _MOST_BANDS))
    most = check_integer("bands", bands, 2)
    # A valley or a peak has an input for each side, and the two share the column's bands.
    sides = Counter(each.column for each in context.inputs if each.kind == "value")
    limits = {column: max(2, most // count) for column, count in sides.items()}
    return [
        Axis.of(position, described, x[:, position], weight, limits.get(described.column, most))
        for position, described in enumerate(context.inputs)
        if described.kind != "effect" and np.ptp(x[:, position]) > 0
    ]


def _hinges(term: CurvedTerm, coefficients: np.ndarray, context: FitContext) -> Hinges:
    """The term with a mean of 0, and with only those knots at which it bends."""
    knots, weights = term.knots, term.scales * coefficients
    is_line = knots == knots[0]
    bends = ~is_line & (weights != 0)
    values = term.block.values(coefficients)[term.block.cells]
    return Hinges(
        len(context.inputs),
        term.axis.position,
        term.side,
        knots=np.r_[knots[0], knots[bends]].tolist(),
        weights=np.r_[weights[is_line].sum(), weights[bends]].tolist(),
        offset=-float(np.average(values, weights=context.train.weight.numpy())),
    )


def _curve_part(curve: nn.Module, features: Features) -> ModulePart:
    box = None if features.encoding is None else features.encoding.domain
    return ModulePart(features, curve, 1, box)
