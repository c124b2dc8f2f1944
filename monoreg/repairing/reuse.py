"""Finds a module's large encoders, so that a repair runs them once a row, not at each step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.penalties.batches import constrained_columns
from monoreg.penalties.encoders import Encodings, are_same_tensors, tensors_in
from monoreg.probing.probe import Probe
from monoreg.torch_private import tree_map

Call = Callable[[nn.Module, Tensor, Tensor], Any]

# A part with this many weights takes minutes to train on a CPU, and is most likely pretrained.
_LARGE = 500_000
_MOST_BYTES = 2**30  # Of all stored encodings. Rows beyond that are not taught.
_ROWS_A_CALL = 32
_TRIAL_ROWS = 3


class ReusedEncoders:
    """The encodings of some rows.

    Attributes:
        rows: the numbers of those rows among all that were given.
        chunk_size: how many points to give the module at once.
    """

    chunk_size = 256

    def __init__(self, encodings: Encodings, rows: Tensor, all_rows: int) -> None:
        self.encodings, self.rows = encodings, rows
        self._positions = torch.zeros(all_rows, dtype=torch.long, device="cpu")
        self._positions[rows] = torch.arange(len(rows), device="cpu")

    @classmethod
    @torch.no_grad()
    def find(cls, probe: Probe, rows: Tensor, used: Tensor, call: Call) -> "ReusedEncoders | None":
        """Encodes the `used` rows, if the model has large parts that read no constrained feature.

        `call(module, points, owners)` calls a module with the arguments of the rows `owners`.
        """
        model = probe.model
        assert isinstance(model, nn.Module)
        names = _large_free_parts(model, probe, rows, used[:_TRIAL_ROWS], call)
        if not names:
            return None
        chunks, size, encoded = [], 0, []
        for owners in used.split(_ROWS_A_CALL):
            encodings = Encodings(model, names, ())
            with encodings.recording():
                call(model, rows[owners], owners)
            try:
                encodings.check_rows(len(owners))
            except InputError:
                return None
            chunks.append(dict(encodings.outputs))
            encoded.append(owners)
            size += sum(tensor.nbytes for tensor in tensors_in(chunks[-1]))
            if size > _MOST_BYTES:
                break
        encodings.outputs = tree_map(_joined, *chunks)
        return cls(encodings, torch.cat(encoded), len(rows))

    def parameters(self) -> Iterator[nn.Parameter]:
        for encoder in self.encodings.encoders.values():
            yield from encoder.parameters()

    def replaying(self, owners: Tensor) -> AbstractContextManager[Any]:
        """Within the block, the encoders return the encodings of the rows `owners`."""
        return self.encodings.replaying(self._positions[owners], len(self.rows))


def _large_free_parts(
    model: nn.Module, probe: Probe, rows: Tensor, owners: Tensor, call: Call
) -> list[str]:
    """The outermost large submodules whose inputs depend on no constrained feature or weight."""
    large = {
        name: module
        for name, module in model.named_modules()
        if name and sum(weight.numel() for weight in module.parameters()) >= _LARGE
    }
    if not large:
        return []
    columns, trials = constrained_columns(probe.claims), []
    for end in (probe.domain.low, probe.domain.high):
        points = rows[owners]
        points[:, columns] = end[columns].to(points)
        inputs: dict[str, list[Tensor]] = {}
        with ExitStack() as hooks, torch.enable_grad():
            for name, module in large.items():
                keep = partial(_keep_inputs, inputs, name)
                hooks.enter_context(module.register_forward_pre_hook(keep, with_kwargs=True))
            call(model, points, owners)
        trials.append(inputs)
    names: list[str] = []
    for name in large:  # A parent comes before its children.
        low, high = (inputs.get(name) for inputs in trials)
        is_inside_another = any(name.startswith(f"{outer}.") for outer in names)
        if low and high and not is_inside_another:
            follows_a_weight = any(tensor.requires_grad for tensor in low)
            if not follows_a_weight and are_same_tensors(low, high):
                names.append(name)
    return names


def _keep_inputs(
    inputs: dict[str, list[Tensor]], name: str, _: nn.Module, args: Any, kwargs: Any
) -> None:
    inputs.setdefault(name, []).extend(tensor.clone() for tensor in tensors_in((args, kwargs)))


def _joined(*parts: Any) -> Any:
    has_rows = isinstance(parts[0], Tensor) and parts[0].ndim > 0
    return torch.cat(parts) if has_rows else parts[0]
