"""An estimator's raw columns. Format 3 stores a schema, and an encoder for each of its columns.

Format 2 had both in `encoding`, and kept the conventions of the training file in `reading`.
"""

from typing import Any

from torch import Tensor


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Turn `encoding` and `reading` into what `Encoding.to_json` gives."""
    if "estimator" not in description:
        return
    estimator = description["estimator"]
    columns, reading = estimator["encoding"], estimator.pop("reading")
    schema = {"columns": [_column(old, reading) for old in columns], "file": _file(reading)}
    estimator["encoding"] = {"schema": schema, "encoders": [_encoder(old) for old in columns]}


def _column(old: dict[str, Any], reading: dict[str, Any] | None) -> dict[str, Any]:
    kind, holds = old["kind"], old.get("holds", "reals")
    levels = [level or None for level in old.get("levels", [])]
    if kind in ("number", "exposure"):
        kind = "boolean" if holds == "booleans" else "number"
    missing = old.get("flags_missing", False)
    share = None if missing or None in levels else 0.0
    in_file = {} if reading is None else reading["columns"].get(old["name"], {})
    if reading is not None and share is None and "missing" in in_file:
        share = in_file["missing"] / reading["rows"]
    return {
        "name": old["name"],
        "kind": kind,
        "low": old.get("low", 0.0),
        "high": old.get("high", len(levels) - 1.0),
        "levels": levels,
        "values": None,
        "missing": missing,
        "missing_share": share,
        "special": old.get("special", []),
        "precision": "int64" if levels or holds != "reals" else "float64",
        "unit": in_file.get("unit"),
        "date_order": in_file.get("dates"),
    }


def _encoder(old: dict[str, Any]) -> dict[str, Any]:
    if old["kind"] == "exposure":
        return {"encoder": "exposure"}
    if old["kind"] == "category":
        return {"encoder": "category"} | {key: old[key] for key in ("shares", "effects", "coded")}
    kept = ("direction", "shape", "turn", "fill", "offset", "scale", "unseen")
    flags = int(old["flags_missing"]) + len(old["special"]) - len(old["unseen"])
    added = {"encoder": "number", "curvature": 0, "flag_values": [1.0] * flags}
    return added | {key: old[key] for key in kept}


def _file(reading: dict[str, Any] | None) -> dict[str, Any] | None:
    if reading is None:
        return None
    return {
        "separator": reading["separator"],
        "decimal": reading["decimal"],
        "code_page": reading["code_page"],
        "missing_marks": reading["missing"],
    }
