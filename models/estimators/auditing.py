"""The audit of an estimator, from the raw column to the final prediction.

The encoding clips each column and keeps its order, and every link rises. So a proof for the
network on its box holds for the estimator on all rows. A counterexample for the network may be no
real row (half of one level and half of another), so the search is repeated over raw rows.
"""

from __future__ import annotations

import inspect
import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from monoreg.checks.audit import audit
from monoreg.checks.verdict import Audit, Counterexample
from monoreg.encoding.columns import Category, Date, Number, Ordered
from monoreg.encoding.encoding import Encoding
from monoreg.spec.claims import Claim
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

if TYPE_CHECKING:
    from monoreg.models.estimators.base import MonotoneEstimator

_SCORING = ("predict", "predict_proba", "decision_function", "response")
_FITTED_SCORING = ("read", "inputs", "outputs", "linear", "response")


def audit_estimator(
    estimator: MonotoneEstimator, data: Any, budget: float, seed: int, tolerance: float | None
) -> Audit:
    """The verdict in the table's names and units. Counterexamples are pairs of Series."""
    started, fitted = time.monotonic(), estimator.fitted_
    encoding, network = fitted.encoding, fitted.predictor
    codes = None if data is None else fitted.read(data)
    raw, replaced = _RawRows(encoding), _replaced(estimator, _SCORING)
    replaced += _replaced(fitted, _FITTED_SCORING)
    scale = 1.0 if replaced else estimator.loss_.scale
    options: dict[str, Any] = {"seed": seed, "tolerance": tolerance and tolerance / scale}
    rows = None if codes is None else raw.points(codes)
    if replaced:
        result = raw.search(lambda x: _scores(estimator, raw.frame(x)), rows, budget, options)
        result = replace(result, obstacles=(f"{replaced[0]} is not monoreg's own",))
    elif not isinstance(network, nn.Module):
        result = raw.search(lambda x: fitted.outputs(raw.codes(x)).numpy(), rows, budget, options)
    else:
        inputs = None if codes is None else fitted.inputs(codes)
        share = budget if raw.are_inputs else budget / 2
        box = encoding.constraints, encoding.domain
        result = audit(network, *box, data=inputs, budget=share, **options)
        if result.status != "proved" and not raw.are_inputs:
            again = raw.search(_OnRawRows(raw, estimator), rows, share, options)
            tried = (*result.tried, f"{again.tried[-1]} among raw rows")
            result = replace(again, tried=tried, obstacles=result.obstacles)
    found = _confirmed(estimator, raw, result.counterexamples, tolerance or 0.0)
    return replace(
        result,
        status="unknown" if result.status == "refuted" and not found else result.status,
        claims=tuple(Claim(c.name, c.direction) for c in encoding.columns if c.direction),
        box={c.name: _shown(c, [c.low, c.high]) for c in encoding.columns if isinstance(c, Number)},
        everywhere=result.status == "proved",
        outside=0 if codes is None else raw.count_outside(codes),
        counterexamples=found,
        tolerance=result.tolerance * scale,
        seconds=time.monotonic() - started,
        subject=fitted.subject,
    )


class _RawRows:
    """Raw rows as points of a box: each column's code, then a flag for each that may be missing."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, columns = encoding, encoding.columns
        self.flagged = [
            j for j, c in enumerate(columns) if isinstance(c, Number) and c.flags_missing
        ]
        self.are_inputs = not self.flagged and all(
            type(c) is Number and not c.offset for c in columns
        )
        ends = [
            (c.low, c.high) if isinstance(c, Number) else (0, len(c.levels) - 1) for c in columns
        ]
        low, high = zip(*ends, *[(0, 1)] * len(self.flagged), strict=True)
        levels = {
            j: range(len(c.levels))
            for j, c in enumerate(columns)
            if isinstance(c, Category | Ordered)
        }
        flags = dict.fromkeys(range(len(columns), len(low)), range(2))
        self.domain = Domain(low, high, discrete=levels | flags)
        self.constraints = Constraints.from_directions(column.direction for column in columns)

    def search(self, model: Any, rows: Any, budget: float, options: dict[str, Any]) -> Audit:
        return audit(model, self.constraints, self.domain, data=rows, budget=budget, **options)

    def points(self, codes: np.ndarray) -> np.ndarray:
        fills = [
            column.fill if isinstance(column, Number) else 0 for column in self.encoding.columns
        ]
        return np.c_[np.where(np.isnan(codes), fills, codes), np.isnan(codes[:, self.flagged])]

    def codes(self, points: Any) -> Any:
        points, width = torch.as_tensor(points).double(), len(self.encoding.columns)
        missing = torch.zeros_like(points[:, :width], dtype=torch.bool)
        missing[:, self.flagged] = points[:, width:] > 0.5
        return points[:, :width].masked_fill(missing, torch.nan)

    def frame(self, points: np.ndarray) -> pd.DataFrame:
        return self.encoding.write(self.codes(points).numpy())

    def count_outside(self, codes: np.ndarray) -> int:
        low, high = (end[: codes.shape[1]].numpy() for end in (self.domain.low, self.domain.high))
        return int(((codes < low) | (codes > high)).any(1).sum())


class _OnRawRows(nn.Module):
    def __init__(self, raw: _RawRows, estimator: MonotoneEstimator) -> None:
        super().__init__()
        self.raw, self.network, self.expand = raw, estimator.network_, estimator.fitted_.inputs

    def forward(self, points: Tensor) -> Tensor:
        return self.network(self.expand(self.raw.codes(points)))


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
        return estimator.predict_proba(frame)[
            :, list(estimator.classes_).index(estimator.positive_class_)
        ]


def _confirmed(
    estimator: MonotoneEstimator, raw: _RawRows, found: tuple[Counterexample, ...], least: float
) -> tuple[Counterexample, ...]:
    """Those counterexamples that the estimator's own predictions confirm, worst first."""
    confirmed = []
    for each in found:
        names = raw.encoding.names
        position = names.index(each.feature) if isinstance(each.feature, str) else each.feature
        column, pair = raw.encoding.columns[position], np.stack([each.before, each.after])
        frame = raw.frame(pair)
        before, after = _scores(estimator, frame).tolist()
        if column.direction * (before - after) > least:
            rows = frame.astype(object) if frame.dtypes.nunique() > 1 else frame
            values = _shown(column, pair[:, position])
            confirmed.append(
                Counterexample(rows.iloc[0], rows.iloc[1], column.name, values, (before, after))
            )
    return tuple(sorted(confirmed, key=lambda each: -each.drop))


def _shown(column: Number | Category, codes: Any) -> tuple[Any, Any]:
    cells = column.write(np.asarray(codes, dtype=float))
    first, second = (cells.astype(str) if isinstance(column, Date) else cells).tolist()
    return first, second
