"""One safetensors file for a model or an estimator. Loading runs no code from it.

The file's tensors are the network's weights, and its description says how to build the network
and the estimator around it. docs/guides/saving.md gives the layout.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.persistence.arguments import construct_model, describe_model
from monoreg.models.persistence.classes import StorableModel
from monoreg.models.persistence.estimators import build_estimator, describe_estimator
from monoreg.models.persistence.migrations.upgrade import upgrade
from monoreg.models.persistence.model_file import checksum, read_model_file, write_model_file
from monoreg.training.seeding import seeded


def save(model: MonotoneEstimator | Assembled, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or an assembled model. The file is replaced whole or not at all.

    >>> from tempfile import TemporaryDirectory
    >>> from monoreg import Constraints, Domain
    >>> from monoreg.models import MLP
    >>> network = MLP(Constraints([0]), Domain([0], [1]), hidden=[4])
    >>> with TemporaryDirectory() as folder:
    ...     save(network, f"{folder}/model.safetensors")
    ...     os.listdir(folder)
    ['model.safetensors']
    """
    write_model_file(path, *_description_and_tensors(model))


def checksum_of(model: MonotoneEstimator | Assembled) -> str:
    """The checksum that `save` writes into the model's file."""
    return checksum(*_description_and_tensors(model))


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this release or an earlier one, on the CPU and in eval mode.

    >>> from tempfile import TemporaryDirectory
    >>> from monoreg import Constraints, Domain
    >>> from monoreg.models import MLP
    >>> network = MLP(Constraints([0]), Domain([0], [1]), hidden=[4])
    >>> with TemporaryDirectory() as folder:
    ...     save(network, f"{folder}/model.safetensors")
    ...     load(f"{folder}/model.safetensors").architecture["hidden"]
    [4]
    """
    file = read_model_file(Path(path))
    try:
        description = json.loads(file.description)
        upgrade(file.format, description, file.tensors)
        network = _build_network(description["network"], file.tensors)
        if "estimator" not in description:
            return network
        return build_estimator(description["estimator"], network)
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The model file {path} does not describe a valid model: {error}"
        ) from error


def _description_and_tensors(model: MonotoneEstimator | Assembled) -> tuple[str, dict[str, Tensor]]:
    description = {}
    network: object = model
    if isinstance(model, MonotoneEstimator):
        description["estimator"] = describe_estimator(model)
        network = model.network_
    description["network"] = describe_model(network)
    tensors = network.state_dict() if isinstance(network, nn.Module) else {}
    return json.dumps(description), tensors


def _build_network(entry: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> StorableModel:
    # The weights that the constructor draws are replaced, and must not use up the caller's seed.
    with seeded(0):
        network = construct_model(entry)
    if isinstance(network, nn.Module):
        _adopt_dtypes(network, tensors)
        network.cpu().eval().load_state_dict(tensors)
    return network


def _adopt_dtypes(network: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Give the network the precision that it was saved in, so that loading rounds nothing."""
    floats = {tensor.dtype for tensor in stored.values() if tensor.is_floating_point()}
    if floats:
        # This reaches the buffers that are not stored. Wider ones get their dtype back below.
        narrowest = min(floats, key=lambda dtype: dtype.itemsize)
        if narrowest != torch.get_default_dtype():
            network.to(narrowest)
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        if name in stored and stored[name].dtype != tensor.dtype:
            tensor.data = tensor.data.to(stored[name].dtype)
