"""3D Shapes (Burgess and Kim, 2018), read from `3dshapes.h5` without holding it in memory."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pooch
import torch
from torch import Tensor
from tqdm import tqdm

from monoreg.atomic import replacing
from monoreg.data.datasets.sources import Source
from monoreg.errors import InputError, require

_SOURCE = Source("3dshapes/3dshapes.h5", "https://storage.googleapis.com/3d-shapes/3dshapes.h5")
_FACTORS = 6
_LEAST_BLOCK = 1024


class Shapes3D:
    """The images of a file laid out as `3dshapes.h5`, through a memory map.

    Reading one image of a compressed file means inflating all the chunks that it touches. So such
    a file is unpacked once, block by block, into `cache` (5.9 GB for the real one).

    Args:
        path: The file. By default it is found under `MONOREG_DATA`, or downloaded.
        cache: The folder for the unpacked copy. By default the user's cache.
    """

    description = "3D Shapes"

    def __init__(self, path: str | Path | None = None, cache: str | Path | None = None) -> None:
        h5py = require("h5py", extra="h5py")
        self.path = Path(path).expanduser() if path else _SOURCE.find()
        folder = Path(cache or pooch.os_cache("monoreg")).expanduser()
        try:
            with h5py.File(self.path) as file:
                self.levels = _levels(file, self.path)
                images = file["images"]
                self.size: int = images.shape[1]
                stored, offset = self.path, images.id.get_offset()
                if offset is None:
                    stored, offset = folder / f"3dshapes-{self.fingerprint()}.rgb", 0
                    if not stored.exists():
                        _unpack(images, stored)
                self._pixels = np.memmap(stored, np.uint8, "r", offset, images.shape)
        except OSError as error:
            raise InputError(
                f"Cannot read 3D Shapes from {self.path}: {error}. Check that data.path is a whole "
                f"HDF5 file, and that data.cache ({folder}) has room for its images."
            ) from None

    def fingerprint(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def images(self, rows: Tensor) -> Tensor:
        """The images with these row numbers: (rows, 3, size, size), in [0, 1]."""
        return torch.from_numpy(self._pixels[rows.numpy()]).permute(0, 3, 1, 2) / 255


def _levels(file: Any, path: Path) -> tuple[int, ...]:
    """The number of levels of each factor, once the layout has been checked."""
    if missing := [name for name in ("images", "labels") if name not in file]:
        raise InputError(f"{path} has no array {missing[0]!r}, so it is not 3dshapes.h5.")
    images, labels = file["images"], file["labels"]
    square = images.ndim == 4 and images.shape[2:] == (images.shape[1], 3)
    if not square or images.dtype != np.uint8 or labels.shape != (len(images), _FACTORS):
        raise InputError(
            f"{path} must hold uint8 images of shape (rows, size, size, 3) and labels of shape "
            f"(rows, {_FACTORS}), not {images.dtype} {images.shape} and {labels.shape}."
        )
    codes = [np.unique(column, return_inverse=True)[1] for column in labels[:].T]
    levels = tuple(int(code.max()) + 1 for code in codes)
    whole = np.prod(levels, dtype=float) == len(images)
    if not whole or not np.array_equal(np.ravel_multi_index(codes, levels), np.arange(len(images))):
        raise InputError(
            f"The labels of {path} must list each combination of the factors once, in rising "
            "order, with the last factor varying fastest."
        )
    return levels


def _unpack(images: Any, target: Path) -> None:
    chunk = images.chunks[0] if images.chunks else 1
    block = chunk * max(1, _LEAST_BLOCK // chunk)
    starts = range(0, len(images), block)
    with replacing(target) as scratch, scratch.open("wb") as file:
        for start in tqdm(starts, desc="Unpacking 3D Shapes", leave=False, disable=None):
            file.write(images[start : start + block].data)
