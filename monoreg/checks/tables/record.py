"""A verdict as a JSON file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.atomic import replacing
from monoreg.checks.counts import Rate
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.verdict import Audit

_QUANTILES = ("0.5", "0.9", "0.99", "1")  # Those of `Rate.fall_quantiles`.


def write_verdict(path: Path, verdict: Audit, rate: Rate | None, rows: int, **sources: str) -> None:
    """Writes the verdict. `rate` was counted on a number of `rows`, unless the model is proved."""
    directions = {claim.feature: claim.direction for claim in verdict.claims}
    shares = {} if rate is None else rate.by_feature
    quantiles = {} if rate is None or not rate.points else rate.fall_quantiles()
    features = {}
    for feature, status in verdict.by_feature.items():
        found = [each for each in verdict.counterexamples if each.feature == feature]
        from_data = [each for each in found if each.row is not None]
        entry = features[feature] = {
            "direction": {1: "increasing", -1: "decreasing"}.get(directions.get(feature, 0)),
            "status": status,
            "rate": shares.get(feature),
            "falls": quantiles.get(feature),
            "largest_fall": found[0].drop if found else None,
            "pair": _pair(found[0]) if found else None,
            "pair_from_data": _pair(from_data[0]) | {"row": from_data[0].row}
            if from_data
            else None,
        }
        if status == "proved":
            entry["largest_fall"] = 0.0
            if rows:
                entry |= {"rate": 0.0, "falls": dict.fromkeys(_QUANTILES, 0.0)}
    record = {
        "status": verdict.status,
        "method": verdict.method,
        **sources,
        "summary": str(verdict),
        "features": features,
        "rows": rows,
        **{name: getattr(verdict, name) for name in ("subject", "everywhere", "box", "levels")},
        **{name: getattr(verdict, name) for name in ("flat", "obstacles", "tolerance", "seconds")},
    }
    with replacing(path) as scratch:
        text = json.dumps(_plain(record), indent=2, ensure_ascii=False, allow_nan=False)
        scratch.write_text(f"{text}\n", "utf-8")


def _pair(found: Counterexample) -> dict[str, Any]:
    before, after = (dict(pd.Series(row).items()) for row in (found.before, found.after))
    return {"before": before, "after": after, "outputs": found.outputs}


def _plain(value: Any) -> Any:
    """A value in JSON's types. A missing one is null, and a date is text."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number else str(value)
