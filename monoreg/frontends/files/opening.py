"""Tells a model file's format from its first bytes, and loads it."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import monoreg.frontends.describing  # noqa: F401  It registers how each library is called.
from monoreg.errors import InputError, require
from monoreg.frontends.boosters.catboost import loss_of
from monoreg.frontends.files.checked import load_lightgbm, load_xgboost
from monoreg.frontends.files.ubjson import read_ubjson
from monoreg.frontends.onnx.model import load_onnx
from monoreg.frontends.registry import Model

_HOW_TO_SAVE = (
    "Save the model with LightGBM's booster_.save_model('model.txt'), with XGBoost's or "
    "CatBoost's save_model or as ONNX, or audit it in Python."
)
_CATBOOST_CLASSIFIERS = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")


def open_foreign(path: Path) -> Model | None:
    """The model in a file, or None if the file is for `monoreg.models.load`."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(64)
    if start[4:9] == b"\0\0\0\0{":  # The length of a safetensors header, and its first byte.
        return None
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"tree\r?\n", text):
        return _loaded(path, "LightGBM", lambda: load_lightgbm(path.read_text("utf-8-sig")))
    if re.match(rb'{\s*"', text):
        return _loaded(path, "XGBoost or CatBoost", lambda: _from_json(path))
    if re.match(rb"{[iUIlL]", start):
        return _loaded(path, "XGBoost", lambda: load_xgboost(read_ubjson(path.read_bytes())))
    if start.startswith(b"CBM1"):
        return _loaded(path, "CatBoost", lambda: _catboost(path, "cbm"))
    if start.startswith(b"\x08"):
        return _loaded(path, "ONNX", lambda: load_onnx(path))
    if start.startswith((b"\x80", b"PK")) or path.suffix in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path} is a pickle or an archive, and loading it could run code. {_HOW_TO_SAVE}"
        )
    if path.suffix == ".safetensors":
        return None
    raise InputError(
        f"{path} is not a model file of monoreg, LightGBM, XGBoost, CatBoost or ONNX. "
        f"{_HOW_TO_SAVE}"
    )


def _loaded(path: Path, kind: str, load: Callable[[], Model]) -> Model:
    try:
        return load()
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if isinstance(error, KeyError):
            cause = f"it has no {cause}"
        raise InputError(
            f"{path} is damaged, or is no {kind} model: {cause}. Save the model again."
        ) from error


def _from_json(path: Path) -> Model:
    saved = json.loads(path.read_bytes())
    return _catboost(path, "json") if "features_info" in saved else load_xgboost(saved)


def _catboost(path: Path, file_format: str) -> Model:
    """The model as the class that its loss belongs to, which knows what to predict."""
    catboost = require("catboost", extra="catboost")
    loss = loss_of(catboost.CatBoost().load_model(str(path), file_format))
    if loss in _CATBOOST_CLASSIFIERS:
        return catboost.CatBoostClassifier().load_model(str(path), file_format)
    kind = catboost.CatBoostRegressor if loss in ("Poisson", "Tweedie") else catboost.CatBoost
    return kind().load_model(str(path), file_format)
