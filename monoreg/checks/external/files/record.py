"""A verdict as a JSON file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.atomic import replacing
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.verdict import Audit


def write_verdict(
    path: Path, verdict: Audit, rates: Mapping[Any, float], rows: int, **sources: str
) -> None:
    """Writes the verdict, with each feature's rate of violations on some `rows`."""
    directions = {claim.feature: claim.direction for claim in verdict.claims}
    features = {}
    for feature, status in verdict.by_feature.items():
        worst = next((each for each in verdict.counterexamples if each.feature == feature), None)
        features[feature] = {
            "direction": {1: "increasing", -1: "decreasing"}.get(directions.get(feature, 0)),
            "status": status,
            "rate": rates.get(feature),
            "largest_fall": worst.drop if worst else 0.0 if status == "proved" else None,
            "pair": worst and _pair(worst),
        }
    record = {
        "status": verdict.status,
        "method": verdict.method,
        **sources,
        "summary": str(verdict),
        "features": features,
        "rows": rows,
        **{name: getattr(verdict, name) for name in ("subject", "everywhere", "box", "levels")},
        **{name: getattr(verdict, name) for name in ("obstacles", "tolerance", "seconds")},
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
