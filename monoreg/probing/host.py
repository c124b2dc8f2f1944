"""The probes of the checks, which keep their points and scores on the CPU.

Only the model runs on its own device. So a search draws the same points and does the same float64
arithmetic on every device, including one that has no float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.errors import InputError
from monoreg.probing.devices import CPU, current_default_device, default_device, without_tf32
from monoreg.probing.isolation import unwrapped
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

AsWritten = Callable[[np.ndarray], np.ndarray]


class HostProbe(Probe):
    """A probe of a module. Within its `with` block TF32 is off, and new tensors go to the CPU.

    Args:
        as_written: gives (points, columns) as the user's own columns would hold them.

    Attributes:
        used_cuda: whether the model has returned a tensor on a CUDA device.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        claims: Claims,
        *,
        as_written: AsWritten | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, claims, **options)
        self.like, self.used_cuda = self.like.cpu(), False
        self._as_written, self._default_device = as_written, current_default_device()

    @property
    def default_device(self) -> torch.device:
        return self._default_device

    def __enter__(self) -> "HostProbe":
        super().__enter__()
        self._exits.enter_context(default_device(CPU))
        self._exits.enter_context(without_tf32())
        return self

    def inputs(self, points: Tensor) -> Any:
        return torch_private.tree_map(lambda each: each.to(self.device), super().inputs(points))

    def scores(self, raw: Any, count: int) -> Tensor:
        scores = super().scores(raw, count)
        self.used_cuda |= scores.is_cuda
        return scores

    def written(self, points: Tensor) -> Tensor:
        if self._as_written is not None:
            points, width = points.clone(), len(self.domain)
            points[:, :width] = torch.tensor(self._as_written(points[:, :width].double().numpy()))
        return super().written(points)

    def _score(self, points: Tensor, rows: Tensor | None) -> Tensor:
        try:
            with default_device(CPU if self._is_moved else self._default_device):
                return super()._score(points, rows).cpu()
        except AssertionError as error:
            if not torch_private.is_exported(self.model):
                raise
            raise InputError(
                f"The exported model refuses a batch of {len(points)} rows ({error}). Export it "
                "for any batch size: dynamic_shapes=({0: torch.export.Dim('batch')},)."
            ) from error


class ArrayProbe(HostProbe):
    """A probe of a black box, which gets float64 arrays, or DataFrames if the domain has names."""

    def inputs(self, points: Tensor) -> Any:
        arrays = torch_private.tree_map(Tensor.numpy, super().inputs(points))
        if self.domain.names is None:
            return arrays
        import pandas as pd

        return pd.DataFrame(arrays, columns=list(self.domain.names))

    def scores(self, raw: Any, count: int) -> Tensor:
        is_list_of_rows = isinstance(raw, list) and len(raw) == count
        return super().scores(np.asarray(raw) if is_list_of_rows else raw, count).detach()

    def _dtype_and_device(self, batch: list[Tensor]) -> tuple[torch.dtype, torch.device]:
        return torch.float64, CPU


def probe_for(model: Callable[..., Any], claims: Claims, **options: Any) -> HostProbe:
    """The probe that the checks use: tensors for a module, arrays for anything else."""
    model = unwrapped(model)
    kind = HostProbe if isinstance(model, nn.Module) else ArrayProbe
    return kind(model, claims, **options)
