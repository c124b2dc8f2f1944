"""Makes a trained module the backbone of a `Constrained`, and teaches that the module's outputs."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.constrained.module import Constrained
from monoreg.penalties.encoders import tensors_in
from monoreg.probing.outputs import select
from monoreg.probing.probe import Transform
from monoreg.repairing.optimizing import AdamInUnits, weights_and_units
from monoreg.repairing.teaching import BATCH_SIZE, Lessons
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.guarantee import Guarantee
from monoreg.spec.shapes import Output
from monoreg.training.seeding import seeded

# scripts/studies/repair_modules.py chose these on validation rows.
_STEPS = 1500
_HEAD_LEARNING_RATE = 0.02
_BACKBONE_LEARNING_RATE = 0.03  # As a share of each weight's unit.
_KEYPOINTS = 24  # Twice the usual, as the teacher's curves have no noise.
_WIDEST_LAYER = 4096  # A last layer that reads more than this would make the head huge.
_IN_OUTPUT_UNITS = ("bounds", "anchors", "slopes")


class OutputColumns:
    """Turns what a module returns into the (rows, outputs) that its repair must keep.

    Those are all columns of a tensor, or the constrained entries of a tuple or a dict.
    """

    def __init__(self, outputs: tuple[Output, ...], transform: Transform | None) -> None:
        self.outputs, self.transform = outputs, transform

    def __call__(self, raw: Any, rows: int) -> Tensor:
        raw = raw if self.transform is None else self.transform(raw)
        return raw.reshape(rows, -1) if isinstance(raw, Tensor) else select(raw, self.outputs, rows)


class TrainedBackbone(nn.Module):
    """Gives the outputs of a trained module, and the input of its last layer, standardised.

    Args:
        last_layer: a name from `module.named_modules()`, or None for the outputs alone.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, module: nn.Module, last_layer: str | None, to_columns: OutputColumns
    ) -> None:
        super().__init__()
        self.module, self.last_layer, self.to_columns = module, last_layer, to_columns
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        rows, thread = len(tensors_in(x)[0]), threading.get_ident()
        hidden: list[Tensor] = []

        def keep(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if threading.get_ident() == thread:
                hidden[:] = [inputs[0]]

        with ExitStack() as hooks:
            if self.last_layer is not None:
                layer = self.module.get_submodule(self.last_layer)
                hooks.enter_context(layer.register_forward_pre_hook(keep))
            outputs = self.to_columns(self.module(x, *args, **kwargs), rows)
        features = torch.cat([outputs, *(each.reshape(rows, -1) for each in hidden)], 1)
        return (features - self.mean) * self.scale


class TaughtConstrained(Constrained):
    """A `Constrained` whose outputs have the units and the shape of the module that taught it.

    Args:
        mean, deviation: of each output. The head itself gives standardised values.
        is_flat: whether to return (rows,) in place of (rows, 1).
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, *args: Any, mean: Tensor, deviation: Tensor, is_flat: bool, **options: Any
    ) -> None:
        super().__init__(*args, outputs=len(mean), **options)
        self.is_flat = is_flat
        self.register_buffer("mean", mean.clone())
        self.register_buffer("deviation", deviation.clone())

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        # `abs` keeps the guarantee true for any state dict that is loaded.
        outputs = super().forward(x, *args, **kwargs) * self.deviation.abs() + self.mean
        return outputs[..., 0] if self.is_flat else outputs

    def guarantee(self) -> Guarantee:
        """Shapes outlast a change of unit, and limits in the output's units do not."""
        if (self.mean == 0).all() and (self.deviation == 1).all():
            return super().guarantee()
        return replace(super().guarantee(), bounds=None, slopes=None, anchors=frozenset())

    def inverse(self, y: Any, *args: Any, output: int | None = None, **kwargs: Any) -> Tensor:
        which = slice(None) if output is None else output
        standardised = (y - self.mean[which]) / self.deviation[which].abs()
        return super().inverse(standardised, *args, output=output, **kwargs)


def teach_constrained(
    module: nn.Module, constraints: AnyConstraints, lessons: Lessons, seed: int
) -> Constrained:
    """A `Constrained` around `module`, whose weights are trained further in place."""
    assert isinstance(lessons.to_columns, OutputColumns)
    claims, chosen = lessons.probe.claims, lessons.pick(BATCH_SIZE)
    last_layer, raw = _find_last_layer(module, lessons, chosen)
    backbone = TrainedBackbone(module, last_layer, lessons.to_columns).to(lessons.targets.device)
    with torch.no_grad():
        features = lessons.call(backbone, chosen).to(lessons.targets)
    deviation = features.std(0)
    # A unit that is nearly dead here may wake in training, and must not then be a huge input.
    floor = deviation[len(lessons.mean) :].square().mean().sqrt().nan_to_num(0) / 2
    deviation[len(lessons.mean) :].clamp_(min=floor)
    backbone.mean, backbone.scale = features.mean(0), 1 / deviation.where(deviation > 0, 1.0)

    transform = lessons.to_columns.transform
    returned = raw if transform is None else transform(raw)
    if not isinstance(returned, Tensor):
        constraints = by_position(constraints)
    mean, deviation = _output_units(claims, lessons)
    with seeded(seed):
        student = TaughtConstrained(
            backbone,
            constraints,
            claims.domain,
            width=features.shape[1],
            data=lessons.points,
            keypoints=_KEYPOINTS,
            mean=mean,
            deviation=deviation,
            is_flat=isinstance(returned, Tensor) and returned.ndim == 1,
        )
    _train(student, module, lessons)
    return student


def by_position(constraints: AnyConstraints) -> AnyConstraints:
    """The constraints of a module's named outputs, for those outputs as columns side by side."""
    return (
        dict(enumerate(constraints.values())) if isinstance(constraints, Mapping) else constraints
    )


def as_columns(outputs: Tensor, rows: int) -> Tensor:
    return outputs.reshape(rows, -1)


def _train(student: Constrained, module: nn.Module, lessons: Lessons) -> None:
    weights, units = weights_and_units(module, lessons)
    units = [_BACKBONE_LEARNING_RATE * unit for unit in units]
    inherited = set(map(id, module.parameters()))
    for weight in student.parameters():
        if id(weight) not in inherited:
            weights.append(weight)
            units.append(torch.full_like(weight, _HEAD_LEARNING_RATE))
    optimizer = AdamInUnits(weights, units)
    for done, chosen in lessons.batches(_STEPS, "Teaching a constrained head"):
        outputs = as_columns(lessons.call(student, chosen), len(chosen))
        optimizer.step(lessons.errors(outputs, chosen).square().mean(), done)


def _output_units(claims: Claims, lessons: Lessons) -> tuple[Tensor, Tensor]:
    """A head that keeps a constraint in the output's own units must work in those units."""
    if any(shape.kind in _IN_OUTPUT_UNITS for shape in claims.shapes):
        return torch.zeros_like(lessons.mean), torch.ones_like(lessons.mean)
    return lessons.mean, lessons.deviation


@torch.no_grad()
def _find_last_layer(module: nn.Module, lessons: Lessons, chosen: Tensor) -> tuple[str | None, Any]:
    """The name of the last layer with weights that reads a vector for each row, and the output."""
    calls: list[str] = []

    def has_a_vector_for_each_row(x: object) -> bool:
        if not isinstance(x, Tensor) or x.ndim == 0 or len(x) != len(chosen):
            return False
        return x.is_floating_point() and x[0].numel() <= _WIDEST_LAYER

    def note(name: str, _layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and has_a_vector_for_each_row(inputs[0]):
            calls.append(name)
        elif name in calls:  # Only a layer's last call is read.
            calls[:] = [each for each in calls if each != name]

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            has_weights = next(layer.parameters(recurse=False), None) is not None
            if name and has_weights and not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        raw = lessons.call(module, chosen)
    return calls[-1] if calls else None, raw
