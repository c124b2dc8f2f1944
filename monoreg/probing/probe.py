"""Calls a model on points of our choosing, and leaves it as it was."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.errors import InputError
from monoreg.probing.devices import CPU, current_default_device
from monoreg.probing.failures import is_interruption
from monoreg.probing.further import Arguments
from monoreg.probing.isolation import probing, replaced, unwrapped
from monoreg.probing.outputs import select
from monoreg.spec.claims import Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import dtype_holding

Transform = Callable[[Any], Any]

_OTHER_ROWS = 31  # Enough for the statistics of a batch.
_DEVICES_WITH_FLOAT64 = ("cpu", "cuda")


class Probe:
    """A model as a function from flat (points, columns) to (points, constrained outputs).

    Use it in a `with` block, which does what `probing` does. The model gets the points in the
    structure of the domain. Where further arguments have several rows, points may carry one more
    column, which says which row each gets. Without it, point i gets row i mod their number.

    Args:
        batch: the training batch, if there is one. Per-row arguments must be as long as it is.

    Attributes:
        dtype, device: those of the floats that the model gets.
        like: no points, on their device and in their dtype, which is wider where ids need it.
        needs_batch: whether the model refused a single row, which then gets fixed other rows.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        claims: Claims,
        *,
        batch: Any = None,
        transform: Transform | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(model):
            raise InputError(
                f"A {type(model).__name__} cannot be called. Pass a module, or a function from "
                "rows to scores, such as model.predict or lambda x: model.predict_proba(x)[:, 1]."
            )
        model = unwrapped(model)
        self.model, self.claims, self.domain = model, claims, claims.domain
        self.modules = list(model.modules()) if isinstance(model, nn.Module) else []
        self.parameters = _stored(self.modules, torch_private.parameter_dict)
        self.buffers = _stored(self.modules, torch_private.buffer_dict)
        if any(map(nn.parameter.is_lazy, chain(self.parameters, self.buffers))):
            raise InputError("The model has lazy layers with no weights yet. Call it once first.")
        tensors = [] if batch is None else self.domain.tensors(batch)
        self.arguments = Arguments(args, kwargs or {}, len(tensors[0]) if tensors else None)
        self.transform, self.args, self.kwargs = transform, tuple(args), dict(kwargs or {})
        self.dtype, self.device = self._dtype_and_device(sorted(tensors, key=Tensor.element_size))
        self.like = torch.empty(0, len(self.domain), dtype=self._flat_dtype(), device=self.device)
        self.needs_batch = self._takes_indices = self._is_moved = False
        self._widen: Callable[[Any], Any] | None = None  # Set while the model runs in float64.
        self._exits = ExitStack()

    @property
    def default_device(self) -> torch.device:
        """Where the model's own code expects its new tensors to go."""
        return current_default_device()

    def __enter__(self) -> "Probe":
        with ExitStack() as stack:
            stack.enter_context(probing(self.model, self.device.type))
            with torch.no_grad():
                self.arguments.classify(
                    lambda picks, rows: self._score(self._fixed_points(len(picks) + 1)[picks], rows)
                )
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def __call__(self, points: Tensor) -> Tensor:
        """The scores of `points`."""
        points, rows = self.unpaired(points)
        if len(points) > 1:
            return self._score(points, rows)
        try:
            return self._score(points, rows)
        except (IndexError, RuntimeError, ValueError) as error:  # As from a bare BatchNorm.
            if is_interruption(error):
                raise
            batch = torch.cat([points, self._fixed_points(_OTHER_ROWS).to(points)])
            scores = self._score(batch, None if rows is None else rows.expand(len(batch)))
            self.needs_batch = True
            return scores[:1]

    @cached_property
    def paired_domain(self) -> Domain:
        """The domain of points that carry the row of the arguments."""
        domain, count = self.domain, self.arguments.count
        if count == 1:
            return domain
        levels = domain.discrete | {len(domain): torch.arange(count, device=CPU)}
        return Domain(
            [*domain.low.tolist(), 0], [*domain.high.tolist(), count - 1], discrete=levels
        )

    def paired(self, points: Tensor, rows: Tensor | int = 0) -> Tensor:
        """`points` with a column for the row of the arguments, if those have several.

        `rows` gives each point's row, or the first point's, from which the others count up.
        """
        if self.arguments.count == 1:
            return points
        if isinstance(rows, int):
            rows = torch.arange(rows, rows + len(points), device=CPU)
        return torch.cat([points, (rows % self.arguments.count).to(points)[:, None]], 1)

    def unpaired(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        """The points alone, and their rows of the arguments, if they carry them."""
        if points.shape[1] == len(self.domain):
            return points, None
        return points[:, :-1], points[:, -1].detach().long()

    def inputs(self, points: Tensor) -> Any:
        """What the model gets for flat points: a copy, since it may write to it."""
        if self._takes_indices:
            return self.domain.unflatten(points, torch.long)
        return self.domain.unflatten(points.clone(), self.dtype)

    def rounded(self, points: Tensor) -> Tensor:
        """`points` with the values that reach the model, where its dtype is narrower."""
        if points.dtype == self.dtype:
            return points
        width = len(self.domain)
        given = self.domain.tensors(self.domain.unflatten(points[:, :width], self.dtype))
        parts = [part.reshape(len(points), -1).to(points) for part in given]
        return torch.cat([*parts, points[:, width:]], 1)

    def written(self, points: Tensor) -> Tensor:
        """`points` as real rows would hold them: `rounded`, and whole in the integer columns."""
        domain = self.domain
        columns = [column for column in domain.integers if column not in domain.discrete]
        if columns:
            points = points.clone()
            values, whole = points[:, columns], points[:, columns].round()
            low, high = domain.low[columns].to(points), domain.high[columns].to(points)
            is_inside = (values >= low) & (values <= high)  # An anchor may lie outside.
            whole = whole.clamp(low.ceil(), high.floor())
            points[:, columns] = whole.where(is_inside & (low.ceil() <= high), values)
        return self.rounded(points)

    def scores(self, raw: Any, count: int) -> Tensor:
        """The constrained outputs in what the model returned for `count` points."""
        return select(raw, self.claims.outputs, count)

    def precisely(self, measure: Callable[[Tensor], Tensor], points: Tensor) -> Tensor | None:
        """`measure(points)` with the module in float64, or None if it cannot run that way.

        A module on a device that may have no float64 runs on the CPU meanwhile.
        """
        if not self.modules or self.dtype == torch.float64:
            return None
        stores = [torch_private.parameter_dict, torch_private.buffer_dict]
        dtype, device = self.dtype, self.device
        to_cpu = device.type not in _DEVICES_WITH_FLOAT64
        with ExitStack() as stack:
            try:
                widen = partial(_in_float64, to_cpu=to_cpu)
                stack.enter_context(replaced(self.modules, stores, widen))
            except RuntimeError:  # There is no room for a second copy of the weights.
                return None
            try:
                self.dtype, self._widen, self._is_moved = torch.float64, widen, to_cpu
                self.device = CPU if to_cpu else device
                return measure(widen(points))
            except (RuntimeError, TypeError, ValueError) as error:
                if is_interruption(error):
                    raise
                return None
            finally:
                self.dtype, self.device, self._widen, self._is_moved = dtype, device, None, False

    def _score(self, points: Tensor, rows: Tensor | None) -> Tensor:
        further = self.arguments.at(torch.arange(len(points), device=CPU) if rows is None else rows)
        args, kwargs = torch_private.tree_map(self._widen, further) if self._widen else further
        try:
            raw = self.model(self.inputs(points), *args, **kwargs)
        except RuntimeError as error:
            if not self._may_take_indices() or is_interruption(error):
                raise
            indices = self.domain.unflatten(points, torch.long).to(self.device)
            raw = self.model(indices, *args, **kwargs)
            self._takes_indices = True
        return self.scores(raw if self.transform is None else self.transform(raw), len(points))

    def _may_take_indices(self) -> bool:
        """Whether a model that refuses floats may want one tensor of ids, as an embedding does."""
        layout = self.domain.layout
        is_dict = layout is not None and layout.is_dict
        all_discrete = len(self.domain.discrete) == len(self.domain)
        return all_discrete and not is_dict and not self._takes_indices

    def _fixed_points(self, count: int) -> Tensor:
        return self.domain.uniform(count, torch.Generator().manual_seed(0), like=self.like)

    def _dtype_and_device(self, batch: list[Tensor]) -> tuple[torch.dtype, torch.device]:
        floats = (t for t in chain(self.parameters, batch, self.buffers) if t.is_floating_point())
        first = next(floats, None)
        if first is None:
            return torch.get_default_dtype(), (batch[0] if batch else torch.empty(0)).device
        return first.dtype, first.device

    def _flat_dtype(self) -> torch.dtype:
        if self.domain.layout and self.domain.layout.keeps_float64:
            return torch.float64
        largest = max([self.domain.largest_id, *self.arguments.lengths.values()])
        return dtype_holding(largest, self.dtype)


def _stored(modules: list[nn.Module], store: Callable[[nn.Module], Any]) -> list[Tensor]:
    """What `parameters()` or `buffers()` gives, without walking the modules again."""
    tensors = (tensor for module in modules for _, tensor in store(module).items())
    return list({id(tensor): tensor for tensor in tensors if tensor is not None}.values())


def _in_float64(value: Any, to_cpu: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.cpu() if to_cpu else value
    return value.detach().double() if value.is_floating_point() else value
