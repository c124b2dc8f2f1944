"""A model as JSON: the name of its class, and the arguments that build it again.

JSON has fewer types than the arguments do. So each JSON object among them has one key, which says
what it stands for: "mapping", "constraints", "domain" or "model".
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from monoreg.errors import InputError
from monoreg.models.persistence.classes import StorableModel, find_class, stored_name
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain


def describe_model(model: object) -> dict[str, Any]:
    """The class and the arguments of a model. Its weights are stored apart."""
    if not isinstance(model, StorableModel):
        raise InputError(
            f"Cannot save a {type(model).__name__}: a model file holds no code, so the network "
            "must subclass monoreg.models.Assembled. Or save its state_dict yourself."
        )
    return {"class": stored_name(type(model)), "arguments": pack(model.architecture)}


def construct_model(entry: Mapping[str, Any]) -> StorableModel:
    """The model that `describe_model` described, with new weights."""
    return find_class(entry["class"])(**unpack(entry["arguments"]))


def pack(value: Any) -> Any:
    """An argument as JSON values. Tuples, arrays and tensors become lists."""
    if value is None or isinstance(value, str | int | float):
        return value
    if value is pd.NA:
        return None
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, Constraints):
        return {"constraints": value.to_dict()}
    if isinstance(value, Domain):
        return {"domain": value.to_dict()}
    if isinstance(value, nn.Module | StorableModel):
        return {"model": describe_model(value)}
    if isinstance(value, Mapping):
        return {"mapping": pack(list(value.items()))}  # As pairs, since keys need not be text.
    if hasattr(value, "tolist"):
        return pack(value.tolist())
    if hasattr(value, "__len__"):
        return [pack(each) for each in value]
    raise InputError(f"Cannot save the argument {value!r}: it is no number, text, list or mapping.")


def unpack(value: Any) -> Any:
    """The inverse of `pack`."""
    match value:
        case {"constraints": fields}:
            return Constraints.from_dict(fields)
        case {"domain": fields}:
            return Domain.from_dict(fields)
        case {"model": entry}:
            return construct_model(entry)
        case {"mapping": pairs}:
            return {_as_key(key): unpack(each) for key, each in pairs}
        case list():
            return [unpack(each) for each in value]
    return value


def _as_key(key: Any) -> Any:
    """A tuple was stored as a list, which cannot be a key."""
    return tuple(map(_as_key, key)) if isinstance(key, list) else key
