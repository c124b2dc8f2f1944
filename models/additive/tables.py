"""An additive model's terms as tables in the raw columns' own units."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.encoding import Encoding
from monoreg.encoding.expansion import Expansion
from monoreg.errors import InputError
from monoreg.models.additive.curves import Hinges
from monoreg.models.additive.lookup import ScoreTable
from monoreg.models.additive.model import AdditiveModel
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.per_output import PerOutput
from monoreg.schema.column import Column

_SCORE_NAMES = {"identity": "value", "log": "factor", "logit": "log_odds"}


class _Bands(NamedTuple):
    """The rows that a table has for one column, and a code that lies in each."""

    labels: pd.DataFrame
    codes: np.ndarray


class _Terms(NamedTuple):
    tables: list[ScoreTable]
    curves: list[Hinges]


def is_additive(fitted: FittedModel) -> bool:
    """Whether the model has tables."""
    return isinstance(_predictor_of(fitted, 0), AdditiveModel)


def score_tables(fitted: FittedModel, output: int) -> dict[str, pd.DataFrame]:
    """The base, and a table for each column and each pair. `MonotoneEstimator.tables` has more."""
    model, encoding = _predictor_of(fitted, output), fitted.encoding
    if not isinstance(model, AdditiveModel):
        raise InputError(
            f"A {type(model).__name__} has no tables. Fit with model=AdditiveModel for those, or "
            "use `explain` and `plot_curves` on this model."
        )
    objective = fitted.objective.part(output, torch.zeros(0))[0]
    name = _SCORE_NAMES[objective.link_name]

    def shown(scores: np.ndarray) -> np.ndarray:
        return np.exp(scores) if name == "factor" else objective.slope * scores

    base = objective.linear(torch.tensor([[model.intercept]], dtype=torch.float64))
    base_name = "base"
    while any(encoder.name == base_name for encoder in encoding.all_encoders):
        base_name += "_"
    tables = {base_name: pd.DataFrame({name: (base.exp() if name == "factor" else base).numpy()})}
    encoders = {encoder.name: encoder for encoder in encoding.all_encoders}
    for names, (own_tables, curves) in _terms_by_columns(model, encoding).items():
        columns = [encoders[each].column for each in names]
        labels, codes = _crossed([_bands(encoding, each, own_tables, curves) for each in columns])
        inputs, scores = _inputs(encoding, names, codes), np.zeros(len(codes))
        for table in own_tables:
            scores += table.as_lookup().scores(inputs.numpy())[:, 0]
        for curve in curves:
            scores += curve(inputs).numpy()[:, 0]
        key = " & ".join(names)
        while key in tables:
            key += "_"
        tables[key] = labels.assign(**{name: shown(scores)})
    return tables


def _inputs(encoding: Encoding, names: Sequence[str], codes: np.ndarray) -> Tensor:
    """Encoded rows for the codes of some raw or derived columns. The other inputs are 0."""
    own = [number for number, each in enumerate(encoding.inputs) if each.column in names]
    expand = Expansion([encoding.inputs[number] for number in own], names)
    inputs = torch.zeros(len(codes), len(encoding.inputs), dtype=torch.float64)
    inputs[:, own] = expand(torch.from_numpy(codes)).double()
    return inputs


def _predictor_of(fitted: FittedModel, output: int) -> object:
    predictor = fitted.predictor
    return predictor.members[output] if isinstance(predictor, PerOutput) else predictor


def _terms_by_columns(model: AdditiveModel, encoding: Encoding) -> dict[tuple[str, ...], _Terms]:
    """The terms of each column that varies, in the table's order, and then those of each pair."""
    pairs = [] if isinstance(model.pairs, int) else [tuple(map(str, each)) for each in model.pairs]
    singles = [(encoder.name,) for encoder in encoding.all_encoders]
    terms = {names: _Terms([], []) for names in (*singles, *pairs)}
    for table in model.tables:
        names = tuple(encoding.inputs[number].column for number in table.inputs)
        terms[names if names in terms else names[::-1]].tables.append(table)
    for curve in model.hinges():
        terms[encoding.inputs[curve.input].column,].curves.append(curve)
    return {names: own for names, own in terms.items() if own.tables or own.curves}


def _bands(
    encoding: Encoding, column: Column, tables: Sequence[ScoreTable], curves: Sequence[Hinges]
) -> _Bands:
    """The bands of a column within some terms, and then its special codes and missing cells."""
    found = [(curve.input, curve.knots.numpy()) for curve in curves]
    found += [each for table in tables for each in zip(table.inputs, table.cuts, strict=True)]
    cuts = []
    for number, own_cuts in found:
        described = encoding.inputs[number]
        if described.column == column.name and described.kind != "flag":
            # As the shortest decimals that float32 reads as the cuts.
            decimals = np.array([float(str(np.float32(cut))) for cut in own_cuts])
            cuts += (decimals / described.scale + described.offset).tolist()
    starts = np.unique(cuts)
    if not column.is_ordered:
        return _listed(column, np.arange(len(starts), dtype=float), last="(other)")
    if column.discrete_codes is not None:
        return _listed(column, np.r_[column.discrete_codes, column.special], last="(missing)")
    in_order = _points(column, starts) if curves else _ranges(column, starts)
    apart = _listed(column, np.array(column.special), last="(missing)")
    labels = in_order.labels.reindex(range(len(in_order.codes) + len(apart.codes)))
    labels["band"] = [*in_order.labels["band"], *apart.labels["band"]]
    return _Bands(labels, np.r_[in_order.codes, apart.codes])


def _listed(column: Column, codes: np.ndarray, last: str) -> _Bands:
    """A row for each code, and a `last` one for NaN unless missing cells are a level."""
    names = [column.label(code) for code in codes]
    if last not in names:
        names, codes = [*names, last], np.r_[codes, np.nan]
    return _Bands(pd.DataFrame({"band": names}), codes)


def _ranges(column: Column, starts: np.ndarray) -> _Bands:
    """Bands that hold `from` and not `to`. The first and the last have no outer end."""
    names = [column.label(start) for start in starts]
    bands = [f"{low} to under {high}" for low, high in pairwise(names)]
    bands = [f"under {names[0]}", *bands, f"{names[-1]} or more"] if names else ["any value"]
    edges = np.r_[-np.inf, starts, np.inf]
    ends = {"from": _cells(column, edges[:-1]), "to": _cells(column, edges[1:])}
    inside = np.r_[column.low, starts, column.high]
    codes = (inside[:-1] + inside[1:]) / 2
    # A special code is scored apart, so it cannot stand for the band that it lies in.
    codes = np.where(np.isin(codes, column.special), np.nextafter(codes, np.inf), codes)
    return _Bands(pd.DataFrame({"band": bands, **ends}), codes)


def _points(column: Column, knots: np.ndarray) -> _Bands:
    """The points between which a curved term is a straight line."""
    margin = 1e-6 * (column.high - column.low)  # The first knot is an end, but for rounding.
    inner = knots[(knots > column.low + margin) & (knots < column.high - margin)]
    points = np.r_[column.low, inner, column.high]
    names = [f"at {column.label(point)}" for point in points]
    codes, is_special = points.copy(), np.isin(points, column.special)
    codes[is_special] = np.nextafter(points[is_special], np.inf)
    return _Bands(pd.DataFrame({"band": names, "at": _cells(column, points)}), codes)


def _cells(column: Column, codes: np.ndarray) -> np.ndarray:
    """Numbers as they are. Dates and durations in their type, with NaT for an open end."""
    if column.kind == "number":
        return codes
    return column.write(np.where(np.isinf(codes), np.nan, codes)).to_numpy()


def _crossed(bands: Sequence[_Bands]) -> tuple[pd.DataFrame, np.ndarray]:
    """The labels and codes (rows, columns) of one column's bands, or of two columns' crossed."""
    if len(bands) == 1:
        return bands[0].labels, bands[0].codes[:, None]
    first, second = bands
    labels = first.labels.add_suffix("_1").merge(second.labels.add_suffix("_2"), how="cross")
    codes = first.codes.repeat(len(second.codes)), np.tile(second.codes, len(first.codes))
    return labels, np.column_stack(codes)
