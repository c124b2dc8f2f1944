"""The audit of an estimator, from the raw column to the final prediction.

The encoding clips each column and keeps its order, and no link falls as an output rises. So a
proof for the predictor on its box holds for the estimator on all rows. A counterexample for the
predictor may be no real row (half of one level and half of another), so the search is repeated
over raw rows.
"""

from __future__ import annotations

import inspect
import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import nn

from monoreg import torch_private
from monoreg.arguments import check_number
from monoreg.checks.audit import audit
from monoreg.checks.verdict import Audit, Counterexample, Status
from monoreg.checks.wording import listed
from monoreg.encoding.columns import Column, Date, Exposure, Number
from monoreg.models.estimators.blend import Blend
from monoreg.models.estimators.raw_rows import OnRawRows, RawRows
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.per_output import PerOutput
from monoreg.spec.claims import Claim
from monoreg.spec.constraints import Constraints
from monoreg.spec.shapes import Shape

if TYPE_CHECKING:
    from monoreg.models.estimators.base import MonotoneEstimator

_SCORING = ("predict", "predict_proba", "decision_function", "response")
_FITTED_SCORING = ("read", "inputs", "outputs", "exposures", "linear", "response", "_run")


def audit_estimator(
    estimator: MonotoneEstimator, data: Any, budget: float, seed: int, tolerance: float | None
) -> Audit:
    """The verdict in the table's names and units. Counterexamples are pairs of Series."""
    check_number("budget", budget)
    started, fitted = time.monotonic(), estimator.fitted_
    columns, raw = fitted.encoding.columns, RawRows(fitted.encoding)
    points = None if data is None else raw.points(fitted.read(data))

    def search(model: Any, seconds: float) -> Audit:
        each = _for_each_output(raw.constraints, fitted.objective.width)
        options: dict[str, Any] = {"budget": seconds, "seed": seed, "tolerance": tolerance}
        return audit(model, each, raw.domain, data=points, **options)

    replaced = _replaced(estimator, _SCORING) + _replaced(fitted, _FITTED_SCORING)
    if replaced := replaced + _replaced(fitted.objective, ("linear", "link")):
        result = search(lambda x: _scores(estimator, raw.frame(x)), budget)
        result = replace(result, obstacles=(f"{replaced[0]} is not monoreg's own",), advice=())
    else:
        leaves, scale = _leaves(fitted.predictor, fitted.objective.width), fitted.objective.scale
        networks = all(isinstance(leaf, nn.Module) for leaf, _ in leaves)
        direct = raw.are_inputs and networks and [width for _, width in leaves] == [1]
        share = budget if direct else budget / 2
        inputs = None if points is None else fitted.inputs(raw.codes(points))
        options = {"data": inputs, "seed": seed, "tolerance": tolerance and tolerance / scale}
        result = _audit_leaves(fitted, leaves, share, options)
        result = replace(result, tolerance=result.tolerance * scale)
        if result.status != "proved" and not direct:
            model = OnRawRows(raw, fitted) if networks else lambda x: fitted.response(raw.codes(x))
            again = search(model, share)
            tried = (*result.tried, f"{again.tried[-1]} among raw rows")
            status: Status = "refuted" if again.status == "refuted" else "unknown"
            kept = {k: getattr(result, k) for k in ("obstacles", "advice", "proved", "share")}
            result = replace(again, status=status, method="search", tried=tried, **kept)
        result = replace(result, proved=_proved_columns(fitted, result.proved))
    found = _confirmed(estimator, raw, result.counterexamples, tolerance or 0.0)
    numbers = [c for c in columns if isinstance(c, Number) and not isinstance(c, Exposure)]
    return replace(
        result,
        status="unknown" if result.status == "refuted" and not found else result.status,
        claims=tuple(Claim(c.name, c.direction) for c in columns if c.direction),
        shapes=tuple(Shape(c.shape, (c.name,)) for c in columns if c.shape),
        share={name: each for name, each in result.share.items() if name in fitted.encoding.names},
        box={c.name: _shown(c, [c.low, c.high]) for c in numbers},
        levels={},
        everywhere=result.status == "proved",
        outside=0 if points is None else _count_outside(numbers, fitted, points),
        counterexamples=found,
        seconds=time.monotonic() - started,
        subject=fitted.subject,
        scope=tuple(_scope(numbers, result.status == "proved")),
    )


def _for_each_output(constraints: Constraints, width: int) -> Any:
    return constraints if width == 1 else dict.fromkeys(range(width), constraints)


def _leaves(predictor: Any, width: int) -> list[tuple[Any, int]]:
    """Models, each with its width, such that the predictor is monotone if they all are."""
    if type(predictor) is PerOutput and _is_unchanged(predictor):
        return [leaf for member in predictor.members for leaf in _leaves(member, 1)]
    if type(predictor) is Blend and _is_unchanged(predictor) and min(predictor.weights) >= 0:
        return [leaf for member in predictor.members for leaf in _leaves(member, width)]
    return [(predictor, width)]


def _is_unchanged(module: nn.Module) -> bool:
    hooks = torch_private.forward_hooks(module) + torch_private.forward_pre_hooks(module)
    return not (hooks or torch_private.has_global_forward_hooks() or "forward" in vars(module))


def _audit_leaves(
    fitted: FittedModel, leaves: list[tuple[Any, int]], budget: float, options: dict[str, Any]
) -> Audit:
    """The first verdict that is no proof, or else the proofs as one."""
    constraints, domain = fitted.encoding.constraints, fitted.encoding.domain
    verdicts: list[Audit] = []
    for leaf, width in leaves:
        left = max(budget - sum(each.seconds for each in verdicts), budget / len(leaves))
        each = _for_each_output(constraints, width)
        verdict = audit(leaf, each, domain, budget=left, **options)
        if verdict.status != "proved":
            return verdict if len(leaves) == width == 1 else replace(verdict, proved=(), share={})
        verdicts.append(verdict)
    tried = tuple(dict.fromkeys(step for each in verdicts for step in each.tried))
    strongest = next((each for each in verdicts if each.method != "structure"), verdicts[0])
    return replace(strongest, tried=tried)


def _proved_columns(fitted: FittedModel, proved: tuple[Any, ...]) -> tuple[Claim | Shape, ...]:
    """The constraints of the raw columns whose constrained inputs are all proved."""
    domain, inputs = fitted.encoding.domain, enumerate(fitted.encoding.inputs)
    done = {domain.index(claim.feature) for claim in proved}
    left = {each.column for position, each in inputs if each.direction and position not in done}
    return tuple(
        Shape(c.shape, (c.name,)) if c.shape else Claim(c.name, c.direction)
        for c in fitted.encoding.columns
        if (c.direction or c.shape) and c.name not in left
    )


def _scope(numbers: list[Number], proved: bool) -> list[str]:
    sentences = []
    for column in numbers:
        if proved and column.turn is not None:
            turn = _shown(column, [column.turn])[0]
            shown = repr(turn) if isinstance(turn, str) else f"{turn:g}"
            sentences.append(f"The {column.shape} along {column.name!r} turns at {shown}.")
        if column.special and (column.direction or column.shape):
            codes = listed([column.shown(code) for code in column.special], "or")
            sentences.append(f"Where {column.name!r} is {codes}, it stands outside its order.")
    return sentences


def _count_outside(numbers: list[Number], fitted: FittedModel, points: np.ndarray) -> int:
    values = points[:, [fitted.encoding.names.index(column.name) for column in numbers]]
    outside = (values < [c.low for c in numbers]) | (values > [c.high for c in numbers])
    return int(outside.any(1).sum())


def _replaced(scorer: Any, names: tuple[str, ...]) -> list[str]:
    """The methods between a row and its score that a subclass or a patch has changed."""

    def is_ours(name: str) -> bool:
        method = inspect.getattr_static(scorer, name, None)
        home = getattr(method, "__globals__", {}).get("__name__", "")
        return method is None or home.startswith("monoreg.models.")

    return [name for name in names if name in vars(scorer) or not is_ours(name)]


def _scores(estimator: Any, frame: pd.DataFrame) -> np.ndarray:
    """The response, by the calls that a user makes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not hasattr(estimator, "classes_"):
            return estimator.predict(frame)
        chances = estimator.predict_proba(frame)
    if len(estimator.classes_) > 2:
        return chances[:, :0:-1].cumsum(1)[:, ::-1]
    return chances[:, list(estimator.classes_).index(estimator.positive_class_)]


def _confirmed(
    estimator: MonotoneEstimator, raw: RawRows, found: tuple[Counterexample, ...], least: float
) -> tuple[Counterexample, ...]:
    """Those counterexamples that the estimator's own predictions confirm, worst first."""
    confirmed, names = [], raw.encoding.names
    for each in found:
        feature: Any = each.feature
        position, number = names.index(feature) if feature in names else feature, each.output or 0
        assert isinstance(number, int)
        column, points = raw.encoding.columns[position], raw.rounded(each.rows)
        frame, codes = raw.frame(points), raw.codes(points)[:, position].numpy()
        scores = _scores(estimator, frame).reshape(len(frame), -1)[:, number]
        excess = _excess(column, scores)
        if excess > least and isinstance(column, Number) and column.in_order(codes).all():
            rows = frame.astype(object) if frame.dtypes.nunique() > 1 else frame
            output = None if each.output is None else estimator.fitted_.output_names[number]
            confirmed.append(
                Counterexample(
                    *(rows.iloc[0], rows.iloc[-1], column.name),
                    *(_shown(column, codes), tuple(scores.tolist()), output),
                    rows=frame,
                    shape=Shape(column.shape, (column.name,)) if column.shape else None,
                    excess=excess,
                )
            )
    return tuple(sorted(confirmed, key=lambda each: -each.drop))


def _excess(column: Column, scores: np.ndarray) -> float:
    """How far the scores of rows that rise in this column are from keeping its constraint."""
    if column.shape is None:
        return float(column.direction * (scores[0] - scores[1]))
    first, middle, last = scores if column.shape == "valley" else -scores
    return float(middle - max(first, last))


def _shown(column: Column, codes: Any) -> tuple[Any, ...]:
    cells = column.write(np.asarray(codes, dtype=float))
    if isinstance(column, Number) and column.holds == "booleans":
        cells = cells.astype(bool)
    return tuple((cells.astype(str) if isinstance(column, Date) else cells).tolist())
