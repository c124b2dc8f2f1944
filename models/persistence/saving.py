"""One safetensors file for a model or an estimator. Loading runs no code from it.

The weights are the file's tensors. Its metadata holds `format`, a JSON `description`, and a
`checksum` of both. docs/saving.md gives the layout.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from monoreg.atomic import replacing
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.estimators.estimators import MonotoneClassifier, MonotoneRegressor
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.multi_output import OBJECTIVES
from monoreg.models.trees.boosted import BoostedTrees
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training.seeding import seeded

FORMAT = 2
MAX_BYTES = 2**31
_ESTIMATORS = {kind.__name__: kind for kind in (MonotoneClassifier, MonotoneRegressor)}
_NOT_SAVED = ("model", "penalty", "trainer", "random_state")


def save(model: MonotoneEstimator | Assembled, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or an assembled model. The file is replaced whole or not at all.

    >>> from tempfile import TemporaryDirectory
    >>> from monoreg.models import MLP
    >>> network = MLP(Constraints([0]), Domain([0], [1]), hidden=[4])
    >>> with TemporaryDirectory() as folder:
    ...     save(network, f"{folder}/model.safetensors")
    ...     os.listdir(folder)
    ['model.safetensors']
    """
    description, network = {}, model
    if isinstance(model, MonotoneEstimator):
        description["estimator"], network = _describe_estimator(model), model.network_
    description["network"] = _describe_network(network)
    state = network.state_dict() if isinstance(network, nn.Module) else {}
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    text = json.dumps(description)
    metadata = {"format": str(FORMAT), "description": text, "checksum": _checksum(text, tensors)}
    content = serialise(tensors, metadata)
    _refuse_large(len(content), path)
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write the model file {path}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, on the CPU and in eval mode.

    >>> from tempfile import TemporaryDirectory
    >>> from monoreg.models import MLP
    >>> network = MLP(Constraints([0]), Domain([0], [1]), hidden=[4])
    >>> with TemporaryDirectory() as folder:
    ...     save(network, f"{folder}/model.safetensors")
    ...     load(f"{folder}/model.safetensors").architecture["hidden"]
    [4]
    """
    text, tensors = _read(Path(path))
    try:
        description = json.loads(text)
        network = _build_network(description["network"], tensors)
        if "estimator" not in description:
            return network
        return _build_estimator(description["estimator"], network)
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The model file {path} does not describe a valid model: {error}"
        ) from error


def _read(path: Path) -> tuple[str, dict[str, Tensor]]:
    if not path.is_file():
        inside = path / "model.safetensors"
        advice = f"Did you mean {inside}?" if inside.is_file() else "Check the path."
        raise InputError(f"There is no model file at {path}. {advice}")
    _refuse_large(path.stat().st_size, path)
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"The model file {path} is truncated, or is no safetensors file ({error}). "
            "Copy or save it again."
        ) from error
    if metadata.get("checksum") != _checksum(metadata["description"], tensors):
        raise InputError(f"The model file {path} is damaged: its checksum is wrong. Copy it again.")
    return metadata["description"], tensors


def _check_format(metadata: dict[str, str], path: Path) -> None:
    version = metadata.get("format", "")
    if not version.isdecimal() or (int(version) <= FORMAT and "description" not in metadata):
        raise InputError(f"{path} is a safetensors file, but monoreg's save did not write it.")
    if int(version) > FORMAT:
        raise InputError(
            f"The model file {path} has format {version}, which is newer than this monoreg reads "
            f"(format {FORMAT}). Upgrade monoreg."
        )


def _refuse_large(size: int, path: str | os.PathLike[str]) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The model file {path} takes {size:,} bytes; the limit is {MAX_BYTES:,}.")


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for key in sorted(tensors):
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _name(kind: type) -> str:
    """Our classes go by their bare names, so that moving a module breaks no file."""
    ours = kind.__module__.startswith("monoreg.")
    return kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}"


def _descendants(kind: type[Any]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _describe_network(network: Any) -> dict[str, Any]:
    if not isinstance(network, Assembled | BoostedTrees):
        raise InputError(
            f"Cannot save a {type(network).__name__}: a model file holds no code, so the network "
            "must subclass monoreg.models.Assembled. Or save its state_dict yourself."
        )
    return {"class": _name(type(network)), "arguments": _pack(network.architecture)}


def _construct(entry: dict[str, Any]) -> Any:
    known = {_name(kind): kind for kind in (BoostedTrees, *_descendants(Assembled))}
    if entry["class"] not in known:
        raise InputError(
            f"The file holds a {entry['class']}, which is not a model that monoreg knows. Loading "
            "imports nothing: if the class is yours, import it first."
        )
    return known[entry["class"]](**_unpack(entry["arguments"]))


def _build_network(entry: dict[str, Any], tensors: dict[str, Tensor]) -> Any:
    with seeded(0):
        network = _construct(entry)
    if isinstance(network, nn.Module):
        for key, _ in islice(network.named_parameters(), 1):
            network.to(tensors[key].dtype)
        network.load_state_dict(tensors)
        network.eval()
    return network


def _describe_estimator(estimator: MonotoneEstimator) -> dict[str, Any]:
    check_is_fitted(estimator)
    if type(estimator) not in _ESTIMATORS.values():
        raise InputError(
            f"Cannot save a {type(estimator).__name__}: the file would not hold what the subclass "
            "changes. Save a MonotoneClassifier or a MonotoneRegressor."
        )
    parameters = estimator.get_params(deep=False)
    entry = {
        "class": type(estimator).__name__,
        "parameters": _pack({k: v for k, v in parameters.items() if k not in _NOT_SAVED}),
        "encoding": estimator.encoding_.to_json(),
        "named": hasattr(estimator, "feature_names_in_"),
        "loss": {"name": estimator.loss_.name, **asdict(estimator.loss_)},
        "reference": _without_nan(estimator.fitted_.reference),
        "reading": estimator.fitted_.reading,
    }
    if isinstance(estimator, MonotoneClassifier):
        entry["classes"] = _pack(estimator.classes_)
        entry["positive_class"] = _pack(estimator.positive_class_)
    return entry


def _without_nan(codes: np.ndarray | None) -> Any:
    if codes is None:
        return None
    return [[None if np.isnan(code) else code for code in row] for row in codes.tolist()]


def _build_estimator(entry: dict[str, Any], network: Any) -> MonotoneEstimator:
    estimator = _ESTIMATORS[entry["class"]](**_unpack(entry["parameters"]))
    objective, classes = OBJECTIVES[entry["loss"].pop("name")](**entry["loss"]), None
    if isinstance(estimator, MonotoneClassifier):
        positive = estimator.positive_class_ = entry["positive_class"]
        estimator.classes_ = np.array(entry["classes"], object if type(positive) is str else None)
        classes = sorted(entry["classes"], key=lambda each: each == positive)
    encoding = Encoding.from_json(entry["encoding"])
    fitted = FittedModel(encoding, objective, network, entry["named"], classes)
    if entry.get("reference") is not None:
        fitted.reference = np.array(entry["reference"], dtype=np.float64)
    fitted.reading = entry.get("reading")
    return estimator.set_fitted(fitted)


def _pack(value: Any) -> Any:
    """JSON values. Every object has one key, which says what it stands for."""
    if value is None or isinstance(value, str | int | float):
        return value
    if value is pd.NA:
        return None
    if isinstance(value, date | np.datetime64):
        return str(value)
    if isinstance(value, Constraints):
        return {"constraints": value.to_dict()}
    if isinstance(value, Domain):
        return {"domain": value.to_dict()}
    if isinstance(value, nn.Module | BoostedTrees):
        return {"model": _describe_network(value)}
    if isinstance(value, Mapping):
        return {"mapping": _pack(list(value.items()))}
    if hasattr(value, "tolist"):
        return _pack(value.tolist())
    if hasattr(value, "__len__"):
        return [_pack(each) for each in value]
    raise InputError(f"Cannot save the argument {value!r}: it is no number, text, list or mapping.")


def _unpack(value: Any) -> Any:
    match value:
        case {"constraints": dict(data)}:
            return Constraints.from_dict(data)
        case {"domain": dict(data)}:
            return Domain.from_dict(data)
        case {"model": entry}:
            return _construct(entry)
        case {"constraints": [increasing, decreasing]}:  # format 1, as is the next
            return Constraints(increasing, decreasing)
        case {"domain": [low, high, names, discrete]}:
            return Domain(low, high, names=names, discrete=_unpack(discrete))
        case {"mapping": items}:
            return {key: _unpack(each) for key, each in items}
        case list():
            return [_unpack(each) for each in value]
    return value
