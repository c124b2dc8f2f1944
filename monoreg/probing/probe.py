"""Calls a model on points of our choosing, and leaves it as it was."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from monoreg import torch_private
from monoreg.errors import InputError, suggest
from monoreg.spec.claims import Claims, Output

Transform = Callable[[Any], Any]


@contextmanager
def probing(model: Any, device: str) -> Iterator[Any]:
    """Yields `model`, out of any DistributedDataParallel wrapper, and afterwards restores it.

    Meanwhile a module is in eval mode, works on copies of its buffers, and runs eagerly, with no
    autocast and with kernels that can be differentiated twice.
    """
    model = _unwrapped(model)
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    buffers = _replaced(modules, [torch_private.buffer_dict], Tensor.clone)
    with _plain_torch(modules, device), _eval_mode(modules), buffers:
        yield model


class Probe:
    """A model as a function from (points, features) to (points, constrained outputs).

    Use it in a `with` block, which does what `probing` does.

    A tensor in `args` or `kwargs` that has as many rows as `batch` follows the rows: point i gets
    row i mod len(batch). With no batch, one row is repeated. Other arguments pass as they are.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        claims: Claims,
        *,
        batch: Tensor | None = None,
        transform: Transform | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(model):
            raise InputError(
                f"A {type(model).__name__} cannot be called. Pass a module, or a function from "
                "rows to scores, such as model.predict or lambda x: model.predict_proba(x)[:, 1]."
            )
        model = _unwrapped(model)
        self.model, self.claims, self.domain = model, claims, claims.domain
        self.modules = list(model.modules()) if isinstance(model, nn.Module) else []
        self.parameters = list(model.parameters()) if self.modules else []
        self.buffers = list(model.buffers()) if self.modules else []
        self.transform, self.args, self.kwargs = transform, tuple(args), dict(kwargs or {})
        self._batch_size = 1 if batch is None else len(batch)
        self.like = self._empty_input(batch)
        self._takes_indices = False
        self._exits = ExitStack()

    def __enter__(self) -> "Probe":
        self._exits.enter_context(probing(self.model, self.like.device.type))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def __call__(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """The scores of `points`. `rows` says which row of the extra arguments each one gets."""
        raw = self._forward(points, rows)
        return self.scores(raw if self.transform is None else self.transform(raw), len(points))

    def scores(self, raw: Any, count: int) -> Tensor:
        """The constrained outputs in what the model returned for `count` points."""
        outputs = self.claims.outputs
        if isinstance(raw, tuple | list | Mapping):
            parts = [_columns(_entry(raw, output), count) for output in outputs]
            return torch.cat([_pick(part, [None]) for part in parts], 1)
        return _pick(_columns(raw, count), outputs)

    def precisely(self, measure: Callable[[Tensor], Tensor], points: Tensor) -> Tensor | None:
        """`measure(points)` with the module in float64, or None if it cannot run that way."""
        if not self.modules or points.dtype == torch.float64:
            return None
        try:
            with _replaced(
                self.modules, [torch_private.parameter_dict, torch_private.buffer_dict], _as_double
            ):
                return measure(points.double())
        except (RuntimeError, TypeError, ValueError):
            return None

    def _forward(self, points: Tensor, rows: Tensor | None) -> Any:
        args = [self._extra(value, len(points), rows) for value in self.args]
        kwargs = {key: self._extra(value, len(points), rows) for key, value in self.kwargs.items()}
        try:
            return self.model(self._input(points), *args, **kwargs)
        except RuntimeError:
            if self._takes_indices or len(self.domain.discrete) < len(self.domain):
                raise
        self._takes_indices = True
        return self.model(self._input(points), *args, **kwargs)

    def _input(self, points: Tensor) -> Any:
        # A copy, since the model may write to it.
        return points.long() if self._takes_indices else points.clone()

    def _extra(self, value: Any, count: int, rows: Tensor | None) -> Any:
        if not isinstance(value, Tensor) or value.shape[:1] != (self._batch_size,):
            return value
        rows = torch.arange(count) if rows is None else rows
        return value.detach()[rows.to(value.device) % self._batch_size]

    def _empty_input(self, batch: Tensor | None) -> Tensor:
        """No rows, in the dtype and on the device that the model works in."""
        stored = chain(self.parameters, () if batch is None else (batch,), self.buffers)
        floats = (t for t in stored if t.is_floating_point())
        first = next(floats, torch.empty(0))
        return torch.empty(0, len(self.domain), dtype=first.dtype, device=first.device)


class ArrayProbe(Probe):
    """A probe of a black box, which gets float64 arrays, or DataFrames if the domain has names."""

    def _input(self, points: Tensor) -> Any:
        array = points.numpy().copy()
        if self.domain.names is None:
            return array
        import pandas as pd

        return pd.DataFrame(array, columns=list(self.domain.names))

    def scores(self, raw: Any, count: int) -> Tensor:
        is_list_of_rows = isinstance(raw, list) and len(raw) == count
        return super().scores(np.asarray(raw) if is_list_of_rows else raw, count)

    def _empty_input(self, batch: Tensor | None) -> Tensor:
        return torch.empty(0, len(self.domain), dtype=torch.float64)


def probe_for(model: Callable[..., Any], claims: Claims, **options: Any) -> Probe:
    """The probe that the checks use: tensors for a module, arrays for anything else."""
    return (Probe if isinstance(model, nn.Module) else ArrayProbe)(model, claims, **options)


def _unwrapped(model: Any) -> Any:
    return (
        _unwrapped(model.module)
        if isinstance(model, nn.parallel.DistributedDataParallel)
        else model
    )


def _entry(raw: Any, output: Output) -> Any:
    known = list(raw) if isinstance(raw, Mapping) else list(range(len(raw)))
    if output is None:
        raise InputError(
            f"The model returns a {type(raw).__name__}. Say which entry is constrained: "
            f"{{{known[0]!r}: constraints}}."
        )
    if output not in known:
        raise InputError(f"The model has no output {output!r}. {suggest(output, known)}")
    return raw[output]


def _columns(raw: Any, count: int) -> Tensor:
    if not isinstance(raw, Tensor):
        array = np.asarray(raw)
        if array.dtype.kind not in "fiub":
            raise InputError(
                f"The model returns {array.ravel()[:1].tolist()}, not numbers. "
                "Check scores or probabilities, not labels."
            )
        raw = torch.tensor(array.copy())
    if raw.ndim == 2 and raw.shape[0] == count and raw.is_floating_point():
        return raw
    if count > 1 and raw.shape[:1] != (count,):
        raise InputError(
            f"The model returned shape {tuple(raw.shape)} for {count} rows. "
            "It must return one score, or one row of scores, for each."
        )
    return (raw if raw.is_floating_point() else raw.double()).reshape(count, -1)


def _pick(table: Tensor, outputs: Sequence[Output]) -> Tensor:
    width = table.shape[1]
    if list(outputs) == [None]:
        if width != 1:
            raise InputError(
                f"The model has {width} outputs. Say which are constrained, as in "
                "{0: constraints}, or pass a transform that returns one score a row."
            )
        return table
    for output in outputs:
        if not isinstance(output, int | np.integer) or not 0 <= output < width:
            raise InputError(f"The model has no output {output!r}: they run from 0 to {width - 1}.")
    return table[:, list(outputs)]


def _as_double(tensor: Tensor) -> Tensor:
    return tensor.detach().double() if tensor.is_floating_point() else tensor


@contextmanager
def _plain_torch(modules: list[nn.Module], device: str) -> Iterator[None]:
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, enabled=False))
        if torch_private.is_dynamo_imported():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if device == "cuda" and any(isinstance(module, nn.RNNBase) for module in modules):
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


@contextmanager
def _eval_mode(modules: list[nn.Module]) -> Iterator[None]:
    modes = [module.training for module in modules]
    if not any(modes):
        yield
        return
    try:
        modules[0].eval()
        yield
    finally:
        modules[0].train(modes[0])
        for module, mode in zip(modules, modes, strict=True):
            if module.training != mode:
                module.training = mode


@contextmanager
def _replaced(
    modules: list[nn.Module],
    stores: list[Callable[[nn.Module], dict[str, Any]]],
    change: Callable[[Tensor], Tensor],
) -> Iterator[None]:
    """Swaps each stored tensor for `change(tensor)`. Tensors that were shared stay shared."""
    slots = [
        (store, name, tensor)
        for module in modules
        for store in (each(module) for each in stores)
        for name, tensor in store.items()
        if tensor is not None
    ]
    changed = {id(tensor): change(tensor) for _, _, tensor in slots}
    try:
        for store, name, tensor in slots:
            store[name] = changed[id(tensor)]
        yield
    finally:
        for store, name, tensor in slots:
            store[name] = tensor
