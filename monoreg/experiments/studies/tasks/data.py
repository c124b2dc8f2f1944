"""Reading the user's `Splits` once, for their fingerprint, their targets and their domain."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from monoreg.data.splits import SPLITS, Splits
from monoreg.errors import InputError
from monoreg.spec.domain import Domain
from monoreg.training.batches import TensorRows, in_order, map_tensors, spread_sample, take

_READ_ROWS = 256  # The trainer's default batch, which memory is sure to hold.
_MOST_ROUNDING = 1e-4  # Of a value's range. Values near 0 are rounded by a thousandth of this.
# A sample has at most this many rows, and at most this many numbers: 40 MB in float32.
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 10_000, 10_000_000


class SplitRows:
    """One split, which gives batches `(x, y)` of tensors with floats in the model's dtype."""

    def __init__(self, name: str, examples: Any) -> None:
        self.name = name
        self.source = examples
        if not isinstance(examples, Dataset):
            self.source = TensorRows(*self._as_batch(examples))
        if not len(self):
            raise InputError(f"The {name} split has no rows. Add some.")
        _warn_of_lost_digits(self._as_batch(spread_sample(self.source, _READ_ROWS)))

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Tensor) -> tuple[Any, Tensor]:
        return map_tensors(_in_model_dtype, self._as_batch(take(self.source, index)))

    def _as_batch(self, pair: Any) -> tuple[Any, Tensor]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"Each row of the {self.name} Dataset must be a pair (x, y).")
        x, y = pair[0], self._as_tensor(pair[1], "y")
        if isinstance(x, Mapping):
            x = {key: self._as_tensor(value, f"x[{key!r}]") for key, value in x.items()}
        else:
            x = self._as_tensor(x, "x")
        for label, tensor in labelled(x):
            if len(tensor) != len(y):
                raise InputError(
                    f"In the {self.name} split, {label} has {len(tensor)} rows and y has {len(y)}."
                )
        return x, y

    def _as_tensor(self, value: Any, label: str) -> Tensor:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            value = torch.tensor(np.ascontiguousarray(value))
        if not isinstance(value, Tensor) or not value.ndim:
            raise InputError(
                f"In the {self.name} split, {label} is a {type(value).__name__}. x must be a "
                "tensor or a dict of tensors, and y a tensor, each with a row for each example."
            )
        return value.detach().cpu()


class TaskData:
    """The user's `Splits`, checked. Of a `Dataset`, only the targets are kept in memory.

    Attributes:
        rows, targets: Of "train", "validation" and "test".
        domain: The given one, or else the box around the training inputs.
    """

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.rows = {name: SplitRows(name, getattr(splits, name)) for name in SPLITS}
        self.targets: dict[str, Tensor] = {}
        self._digest = hashlib.sha256()
        self._structure: dict[str, Any] = {}
        box = _Box()
        for name, rows in self.rows.items():
            targets = []
            for x, y in in_order(rows, _READ_ROWS):
                self._check_and_hash(name, x, y)
                targets.append(y)
                if name == "train" and splits.domain is None:
                    box.add(x)
            self.targets[name] = torch.cat(targets)
        self.domain = box.domain() if splits.domain is None else splits.domain

    def fingerprint(self) -> str:
        """A digest of every row and of the task. Functions count through the user's code."""
        splits = self.splits
        loss = splits.loss if isinstance(splits.loss, str) else None
        task = splits.constraints, loss, splits.outputs, splits.quantile, splits.power
        digest = self._digest.copy()
        digest.update(repr((task, splits.domain and splits.domain.to_dict())).encode())
        return digest.hexdigest()

    @property
    def sample_rows(self) -> int:
        """How many rows or points can be held at once."""
        return max(1, min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // len(self.domain)))

    def sample(self, split: str, most: int | None = None) -> tuple[Any, Tensor]:
        """`(x, y)` of a split, or of evenly spread rows if it is too large."""
        x, y = spread_sample(self.rows[split], most or self.sample_rows)
        return x, y

    def _check_and_hash(self, split: str, x: Any, y: Tensor) -> None:
        tensors = dict(labelled(x)) | {"y": y}
        structure = {label: tuple(tensor.shape[1:]) for label, tensor in tensors.items()}
        self._structure = self._structure or structure
        if structure != self._structure:
            raise InputError(
                f"Rows of the {split} split have the shapes {structure}, but the first training "
                f"rows have {self._structure}. Give all the same keys, and pad to one length."
            )
        for label, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise InputError(
                    f"In the {split} split, {label} holds NaN or an infinity. Fill such values in."
                )
            self._digest.update(repr((split, label, tensor.dtype, tensor.shape)).encode())
            self._digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)


class _Box:
    """The least and the greatest value so far at each position of the input."""

    def __init__(self) -> None:
        self.low: Any = None
        self.high: Any = None

    def add(self, x: Any) -> None:
        if self.low is not None:
            x = _stacked([x, self.low, self.high])
        self.low = map_tensors(lambda tensor: tensor.amin(0, keepdim=True), x)
        self.high = map_tensors(lambda tensor: tensor.amax(0, keepdim=True), x)

    def domain(self) -> Domain:
        """An id may be any from the least to the greatest, so that new rows lie inside."""
        return Domain(*(map_tensors(lambda row: row[0], end) for end in (self.low, self.high)))


def labelled(x: Any) -> Iterator[tuple[str, Tensor]]:
    """The tensors of an input, each as a message names it."""
    if isinstance(x, Mapping):
        yield from ((f"x[{key!r}]", tensor) for key, tensor in x.items())
    else:
        yield "x", x


def _in_model_dtype(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor


def _warn_of_lost_digits(batch: tuple[Any, Tensor]) -> None:
    """Values such as timestamps differ only in digits that float32 does not have."""
    for label, tensor in [*labelled(batch[0]), ("y", batch[1])]:
        if tensor.dtype == torch.float64:
            spread = tensor.amax(0) - tensor.amin(0)
            rounding = (tensor - _in_model_dtype(tensor)).abs().amax(0)
            if ((spread > 0) & (rounding > _MOST_ROUNDING * spread)).any():
                warnings.warn(
                    f"The values of {label} are large for how little they differ, and the model's "
                    "float32 blurs them. Subtract their mean.",
                    stacklevel=2,
                )


def _stacked(inputs: list[Any]) -> Any:
    if isinstance(inputs[0], Mapping):
        return {key: torch.cat([each[key] for each in inputs]) for key in inputs[0]}
    return torch.cat(inputs)
