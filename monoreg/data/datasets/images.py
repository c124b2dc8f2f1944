"""Labelled images: MNIST, Fashion-MNIST, CIFAR-10, arrays in a file, and scikit-learn's digits."""

import gzip
import hashlib
import lzma
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn import functional as F

from monoreg.data.datasets.sources import Source
from monoreg.errors import InputError

_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
_MNIST_SHA256 = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
_FASHION_URL = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
_FASHION_SHA256 = (
    "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_CIFAR = Source(
    "cifar10/cifar-10-binary.tar", "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
)
_CIFAR_SUBSET = Source(
    "cifar10/cifar10_jpeg_subset.npz",
    sha256="a0d6dfb1bfb60ea3a6e965416c70401ebf9082e237019cba7c66cffbb0cc9328",
)
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_UNREADABLE = (OSError, EOFError, ValueError, KeyError, zlib.error)


@dataclass(frozen=True)
class Images:
    """uint8 pixels (rows, channels, height, width) and labels. Indexing gives floats in [0, 1]."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> tuple[Tensor, Tensor]:
        return self.pixels[index] / 255, self.labels[index]


@dataclass(frozen=True)
class ImageSet:
    """A data set's three splits, and perhaps `other`: another set's name and test images."""

    name: str
    train: Images
    validation: Images
    test: Images
    other: tuple[str, Images] | None = None

    @property
    def classes(self) -> int:
        return 1 + max(int(part.labels.max()) for part in (self.train, self.validation, self.test))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.validation, self.test, *(self.other or ())[1:]):
            digest.update(part.pixels.contiguous().numpy().data)
            digest.update(part.labels.numpy().data)
        return digest.hexdigest()


Loader = Callable[[], ImageSet]


def mnist(other: Loader | None = None) -> ImageSet:
    """MNIST (LeCun, Cortes and Burges), from its four IDX files."""
    return _assemble("MNIST", _idx_arrays("mnist", _MNIST_URL, _MNIST_SHA256), other)


def fashion_mnist(other: Loader | None = None) -> ImageSet:
    """Fashion-MNIST (Zalando), from Debian's `dataset-fashion-mnist` if that is installed."""
    installed = [_DEBIAN_FASHION / f"{name}-ubyte.gz" for name in _IDX_FILES]
    if all(path.is_file() for path in installed):
        arrays = [_read_idx(path) for path in installed]
    else:
        arrays = _idx_arrays("fashion_mnist", _FASHION_URL, _FASHION_SHA256)
    return _assemble("Fashion-MNIST", arrays, other)


def digits(other: Loader | None = None) -> ImageSet:
    """scikit-learn's 1,797 digits, enlarged from 8 x 8 to 28 x 28. Every fifth is for testing."""
    bunch = load_digits()
    small = torch.from_numpy(bunch.images)[:, None] * (255 / 16)
    x, y = F.interpolate(small, 28, mode="bilinear")[:, 0].round().byte().numpy(), bunch.target
    test = np.arange(len(y)) % 5 == 0
    return _assemble("scikit-learn's digits", [x[~test], y[~test], x[test], y[test]], other)


def mnist_or_digits(other: Loader | None = None) -> ImageSet:
    """MNIST, or with a warning scikit-learn's digits if its download fails."""
    try:
        return mnist(other)
    except InputError as error:
        if not isinstance(error.__context__, OSError):  # A missing or damaged file is an error.
            raise
        warnings.warn(f"{error} Using scikit-learn's digits in place of MNIST.", stacklevel=2)
        return digits()


def cifar10(path: str | None = None, other: Loader | None = None) -> ImageSet:
    """CIFAR-10 (Krizhevsky, 2009), from the archive of its binary version."""
    file = Path(path).expanduser() if path else _CIFAR.find()
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    try:
        with tarfile.open(file) as archive:
            found = {
                Path(member.name).name: np.frombuffer(stream.read(), np.uint8)
                for member in archive
                if Path(member.name).name in names and (stream := archive.extractfile(member))
            }
        *train, test = (found[name].reshape(-1, 1 + 3 * 32 * 32) for name in names)
    except (*_UNREADABLE, tarfile.TarError) as error:
        raise InputError(
            f"Cannot read CIFAR-10 from {file} ({error!r}). Give the whole archive of the binary "
            "version, cifar-10-binary.tar.gz. The Python version holds pickles and is not read."
        ) from None
    arrays = []
    for records in (np.concatenate(train), test):
        arrays += [records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]]
    return _assemble("CIFAR-10", arrays, other)


def cifar10_subset(other: Loader | None = None) -> ImageSet:
    """7,000 CIFAR-10 images decoded from JPEG copies. Scores do not compare with CIFAR-10's."""
    return replace(from_npz(str(_CIFAR_SUBSET.find()), other), name="a JPEG subset of CIFAR-10")


def from_npz(path: str, other: Loader | None = None) -> ImageSet:
    """`x_train`, `y_train`, `x_test` and `y_test` in one file: uint8 images, channels last."""
    file = Path(path).expanduser()
    try:
        with np.load(file) as stored:
            arrays = [stored[name] for name in _ARRAYS]
    except (*_UNREADABLE, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {file} ({error}). Give an .npz file that holds {', '.join(_ARRAYS)}."
        ) from None
    return _assemble(file.name, arrays, other)


def _idx_arrays(folder: str, url: str, checksums: tuple[str, ...]) -> list[np.ndarray]:
    return [
        _read_idx(Source(f"{folder}/{name}-ubyte", f"{url}/{name}-ubyte.gz", checksum).find())
        for name, checksum in zip(_IDX_FILES, checksums, strict=True)
    ]


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file of bytes: three fixed bytes, the number of axes, their lengths, the values."""
    content = path.read_bytes()
    if unpacker := {".gz": gzip, ".xz": lzma}.get(path.suffix):
        content = unpacker.decompress(content)
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _assemble(name: str, arrays: list[np.ndarray], other: Loader | None) -> ImageSet:
    """Hold out a fixed tenth of the training images for validation."""
    known, test = _labelled(name, *arrays[:2]), _labelled(name, *arrays[2:])
    if len(known) < 2 or known.pixels.shape[1:] != test.pixels.shape[1:]:
        raise InputError(
            f"{name} needs two or more training images, and test images of the same shape. "
            f"It has {arrays[0].shape} and {arrays[2].shape}."
        )
    order = torch.randperm(len(known), generator=torch.Generator().manual_seed(0))
    validation, train = (
        Images(known.pixels[rows], known.labels[rows])
        for rows in order.tensor_split([max(1, len(known) // 10)])
    )
    return ImageSet(name, train, validation, test, other and _strangers(other, test))


def _labelled(name: str, x: np.ndarray, y: np.ndarray) -> Images:
    if x.dtype != np.uint8 or x.ndim not in (3, 4) or not x.size:
        raise InputError(
            f"The images of {name} must be uint8, (rows, height, width) or (rows, height, width, "
            f"channels). They are {x.dtype} {x.shape}."
        )
    if y.dtype.kind not in "iu" or y.size != len(x) or y.min() < 0:
        raise InputError(
            f"{name} needs one whole-number label, from 0, for each of {len(x)} images. "
            f"It has {y.dtype} {y.shape}."
        )
    pixels = torch.tensor(x).reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
    return Images(pixels, torch.from_numpy(y.astype(np.int64).ravel()))


def _strangers(other: Loader, like: Images) -> tuple[str, Images] | None:
    """The test images of another set, in the shape of `like`. A run can do without them."""
    try:
        loaded = other()
    except InputError as error:
        warnings.warn(f"{error} The detector is not tried on another data set.", stacklevel=2)
        return None
    channels, *size = like.pixels.shape[1:]
    pixels = F.interpolate(loaded.test.pixels.float(), size, mode="bilinear")
    if pixels.shape[1] != channels:
        pixels = pixels.mean(1, keepdim=True).expand(-1, channels, -1, -1)
    return loaded.name, Images(pixels.round().byte(), loaded.test.labels)
