"""The bytes of a model file: safetensors, with a format number, a description and a checksum."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from monoreg.atomic import replacing
from monoreg.errors import InputError

FORMAT = 3
MAX_BYTES = 2**31  # A file is read whole, so a larger one is refused before it fills the memory.


class ModelFile(NamedTuple):
    """What a model file holds. `description` is JSON text, in the layout of that `format`."""

    format: int
    description: str
    tensors: dict[str, Tensor]


def write_model_file(
    path: str | os.PathLike[str], description: str, tensors: Mapping[str, Tensor]
) -> None:
    """Write a file of today's format. An existing file is replaced whole or not at all."""
    # safetensors refuses tensors that share memory, as tied weights do.
    copies = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    metadata = {
        "format": str(FORMAT),
        "description": description,
        "checksum": checksum(description, copies),
    }
    content = serialise(copies, metadata)
    _refuse_large(len(content), path)
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write the model file {path}: {error.strerror}.") from error


def read_model_file(path: Path) -> ModelFile:
    """Read a file of today's format or an earlier one, and check that it is whole."""
    if not path.is_file():
        inside = path / "model.safetensors"
        advice = f"Did you mean {inside}?" if inside.is_file() else "Check the path."
        raise InputError(f"There is no model file at {path}. {advice}")
    _refuse_large(path.stat().st_size, path)
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            number = _format_number(metadata, path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"The model file {path} is truncated, or is no safetensors file ({error}). "
            "Copy or save it again."
        ) from error
    if metadata.get("checksum") != checksum(metadata["description"], tensors):
        raise InputError(f"The model file {path} is damaged: its checksum is wrong. Copy it again.")
    return ModelFile(number, metadata["description"], tensors)


def checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    """The SHA-256 of the description, and then of the tensors in the order of their names."""
    digest = hashlib.sha256(description.encode())
    for key in sorted(tensors):
        flat = tensors[key].detach().cpu().contiguous().reshape(-1)
        digest.update(flat.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _format_number(metadata: Mapping[str, str], path: Path) -> int:
    stated = metadata.get("format", "")
    number = int(stated) if stated.isdecimal() else 0
    if number > FORMAT:
        raise InputError(
            f"The model file {path} has format {number}, which is newer than this monoreg reads "
            f"(format {FORMAT}). Upgrade monoreg."
        )
    if number == 0 or "description" not in metadata:
        raise InputError(f"{path} is a safetensors file, but monoreg's save did not write it.")
    return number


def _refuse_large(size: int, path: str | os.PathLike[str]) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The model file {path} takes {size:,} bytes; the limit is {MAX_BYTES:,}.")
