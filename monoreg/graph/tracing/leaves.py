"""Records a module that keeps its constraints by itself, from its guarantee and not its inside."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.graph.nodes import Gather, Leaf, Lookup, Node
from monoreg.graph.tracing.free import is_batched, nodes_read, run_on_samples
from monoreg.graph.tracing.rules.base import constant, gathered, joint_indices
from monoreg.graph.tracing.tracer import WIDEST, Recording, Tracer, tracers_in
from monoreg.layers import CategoricalCalibrator, LinearEmbedding
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.patches import find_patch
from monoreg.spec.guarantee import Guarantee


class Guaranteed(Protocol):
    """A module that states what its present weights keep."""

    def guarantee(self) -> Guarantee: ...


def is_leaf(module: nn.Module) -> bool:
    """Whether the module has a guarantee, and all the code that this rests on is as we ship it."""
    if not hasattr(type(module), "guarantee"):
        return False
    return not any(map(find_patch, guaranteed_parts(module)))


def guaranteed_parts(module: nn.Module) -> Iterator[nn.Module]:
    """The module and its parts, less its `free_modules` and what only computes its weights."""
    yield module
    exempt = (*getattr(type(module), "free_modules", ()), "parametrizations")
    for name, child in module.named_children():
        if name not in exempt:
            yield from guaranteed_parts(child)


def record_leaf(
    module: nn.Module,
    recording: Recording,
    forward: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Tensor:
    """The result of one call of a module for which `is_leaf` holds."""
    if type(module) is LinearEmbedding:  # Its weights say more than their signs do.
        rows = args[0].alias(dtype=module.bias.dtype)
        return functional.linear(rows, module.coefficients(), module.bias)
    if type(module) is CategoricalCalibrator and _takes_only_codes(module, args[0]):
        return _look_up_levels(module, args[0])
    name, guarantee = recording.names[id(module)], cast(Guaranteed, module).guarantee()
    x, *further = args or (None,)
    parts, leading = _input_parts(module, guarantee, x, recording)
    if not all(each.is_free() for each in tracers_in(further, kwargs)):
        recording.refuse(f"gives {name} a constrained feature as a further argument")
    for child in getattr(module, "free_modules", ()):
        recording.sealed.update(getattr(module, child).modules())
    ((first, second),), _, _ = run_on_samples(recording, forward, args, kwargs)
    row, outputs, steps = tuple(first.shape[1:]), len(guarantee.signs), math.prod(leading)
    fits = (row or (1,))[-1] == outputs and row[: len(leading)] == leading
    if not (fits and is_batched(recording, first, second)):
        recording.refuse(f"gets another shape from {name} than it should")
    if math.prod(row) * steps * guarantee.signs.shape[1] > 4 * WIDEST:
        recording.refuse("is too large to follow")
    with default_device(CPU):
        index = torch.cat([each.view(1, steps, -1) for each in joint_indices(parts)], 2)
        source, sample = gathered(parts, index), first.reshape(len(first), -1).cpu()
        guarantee = _repeated(guarantee, steps, math.prod(row) // (steps * outputs))
    reads = nodes_read(tracers_in(further, kwargs))
    node = Leaf((source.node,), sample.shape[1], sample, guarantee, reads=reads)
    return Tracer(recording, recording.add(node), row, first.dtype, first.device)


def _input_parts(
    module: nn.Module, guarantee: Guarantee, x: Any, recording: Recording
) -> tuple[list[Tracer], tuple[int, ...]]:
    """The tensors of the input, and the axes that they have between the batch and a row's own.

    Only a module with a backbone takes such axes, as in (batch, time, features).
    """
    layout, parts = guarantee.layout, [x]
    shapes = [entry.shape for entry in layout.entries] if layout else [guarantee.signs.shape[1:]]
    if layout and layout.is_dict:
        parts = [x[key] for key in layout.keys] if set(x) == set(layout.keys) else []
    if parts and all(isinstance(part, Tracer) for part in parts):
        count = len(parts[0].row) - len(shapes[0]) if hasattr(module, "free_modules") else 0
        leading = parts[0].row[: max(count, 0)]
        if [part.row for part in parts] == [(*leading, *shape) for shape in shapes]:
            return parts, leading
    name = recording.names[id(module)]
    recording.refuse(f"gives {name} an input of another shape than its domain's")


def _repeated(guarantee: Guarantee, steps: int, members: int) -> Guarantee:
    """The guarantee, on the CPU, of (steps, members, outputs) outputs of (steps, inputs) inputs.

    Each member has it for the inputs of its own step. Of another step it may read, through the
    backbone, any input that the guarantee says nothing about.
    """
    signs, (outputs, inputs) = guarantee.signs.cpu(), guarantee.signs.shape
    copies = [
        ((step * members + member) * outputs, step * inputs)
        for step in range(steps)
        for member in range(members)
    ]
    is_hidden = ~signs.isnan().all(0)
    is_hidden[[column for _, _, columns in guarantee.shapes for column in columns]] = True
    is_hidden[[column for _, column, _, _ in guarantee.anchors]] = True
    if guarantee.slopes is not None:
        is_hidden |= guarantee.slopes.isfinite().flatten(0, 1).any(0)

    def blocks(own: Tensor, unknown: float) -> Tensor:
        matrix = own.new_full((inputs,), unknown).masked_fill(is_hidden, 0)
        matrix = matrix.repeat(len(copies) * outputs, steps)
        for output, column in copies:
            matrix[output : output + outputs, column : column + inputs] = own
        return matrix

    slopes, box, bounds = guarantee.slopes, guarantee.box, guarantee.bounds
    if slopes is not None:
        slopes = torch.stack([blocks(slopes[0], -math.inf), blocks(slopes[1], math.inf)])
    return Guarantee(
        signs=blocks(signs, math.nan),
        shapes=frozenset(
            (kind, first_output + output, tuple(first_column + column for column in columns))
            for kind, output, columns in guarantee.shapes
            for first_output, first_column in copies
        ),
        box=None if box is None else box.detach().cpu().double().repeat(1, steps),
        slopes=slopes,
        bounds=None if bounds is None else bounds.repeat(1, len(copies)),
        anchors=frozenset(
            (first_output + output, first_column + column, at, value)
            for output, column, at, value in guarantee.anchors
            for first_output, first_column in copies
        ),
    )


def _takes_only_codes(calibrator: CategoricalCalibrator, x: Any) -> bool:
    """Whether `x` is a constrained column whose levels in the domain are all codes of its own."""
    if not (isinstance(x, Tracer) and x.row == (1,)) or x.is_free():
        return False
    column = _input_column(x.node, 0)
    levels = x.recording.levels.get(-1 if column is None else column)
    if levels is None:
        return False
    is_code = (levels == levels.floor()) & (levels >= 0) & (levels < len(calibrator.levels))
    return bool(is_code.all())


def _look_up_levels(calibrator: CategoricalCalibrator, x: Tracer) -> Tracer:
    """Between two codes the calibrator gives the output for an unseen level, and a lookup does not.

    So a proof from this holds only for the domain's own levels.
    """
    x.recording.needs_levels = True
    outputs = torch.tensor(list(calibrator.outputs().values()), dtype=torch.float64, device=CPU)
    return x.apply(Lookup, constant(outputs[:, None], x)).alias(dtype=calibrator.weight.dtype)


def _input_column(node: Node, unit: int) -> int | None:
    """The column of the input that a unit is a plain copy of, if it is one."""
    while isinstance(node, Gather):
        node, unit = node.origin(unit)
    return None if node.sources else unit
