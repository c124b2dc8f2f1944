"""Calibrators, linear embeddings and lattices in any order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.layers import Calibrator
from monoreg.layers.inference import FusedInference
from monoreg.layers.keypoints import row_weights, warn_if_unresolved
from monoreg.layers.training import fused_training
from monoreg.models.assembled import Assembled
from monoreg.models.lattice.builders import (
    REGULARIZERS,
    Place,
    StackShapes,
    build_layer,
    layer_kind,
)
from monoreg.models.neural.scaling import Rescale, rows_in_box
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain, Feature

STARTING_ROWS = 2048


class LatticeStack(Assembled):
    """Constrained layers in sequence: (batch, features) -> (batch, the last layer's outputs).

    Whatever has a constrained input has a constrained output. Each layer's constraints follow
    from that rule, so every output obeys `constraints` everywhere (You et al., NIPS 2017).

    Each entry of `layers` is a dict such as `{"layer": "linear", "outputs": 64}`. The kinds are
    "calibrator", "linear", "lattice" and "kronecker". The guide to lattices lists their options.
    `data` holds training rows, which place the first keypoints and scale the starting weights, and
    `weights` their sample weights.

    A stack that starts with a calibrator also keeps `valley` and `peak`. A lattice layer with only
    linear layers after it keeps `complements` and `dominates`, or behind a calibrator the first.

    >>> layers = [{"layer": "calibrator"}, {"layer": "lattice"}]
    >>> stack = LatticeStack(Constraints([0], valley=[1]), Domain([0, 0], [1, 1]), layers)
    >>> stack(torch.rand(5, 2)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        layers: Iterable[Mapping[str, Any]],
        *,
        data: Any = None,
        weights: Any = None,
    ) -> None:
        specs = json_values(list(layers))
        super().__init__(constraints=constraints, domain=domain, layers=specs)
        if not specs:
            raise InputError('layers is empty. Give at least one, such as {"layer": "calibrator"}.')
        self.domain, self._specs = domain, specs
        rows = None if data is None else rows_in_box(data, domain)
        weights = None if rows is None else row_weights(weights, len(rows))
        warn_if_unresolved(domain.low, domain.high)
        calibrated = layer_kind(specs[0], 0) == "calibrator"
        self.scale = nn.Identity() if calibrated else Rescale(domain)
        sample = self.scale(_starting_rows(domain, rows, weights))
        kinds = [layer_kind(spec, depth) for depth, spec in enumerate(specs)]
        shapes = StackShapes.of(constraints, domain, kinds, type(self).__name__)
        self.layers, self._inference, directions = (
            nn.ModuleList(),
            FusedInference(),
            shapes.directions,
        )
        for depth, spec in enumerate(specs):
            first, last = depth == 0, depth == len(specs) - 1
            place = Place(directions, sample, first, last, domain, rows, weights, shapes)
            layer, directions = build_layer(spec, depth, place)
            self.layers.append(layer)
            with torch.no_grad():
                sample = layer(sample)

    def forward(self, x: Tensor) -> Tensor:
        x, layers = self.scale(x), self.layers
        fused = fused_training if self.training else self._inference.run
        if (y := fused(layers, x)) is not None:
            return y
        for layer in layers:
            x = layer(x)
        return x.contiguous()

    def curve(self, feature: Feature) -> tuple[Tensor, Tensor]:
        """A feature's keypoints in its own units, and what the first layer makes of them."""
        first = self.layers[0]
        if not isinstance(first, Calibrator):
            raise InputError("Only a stack that starts with a calibrator has a curve a feature.")
        return first.curve(self.domain.index(feature))

    def regularization(self) -> Tensor:
        """The layers' weighted smoothness penalties, to add to the loss."""
        terms = [
            spec[name] * getattr(layer, name)()
            for layer, spec in zip(self.layers, self._specs, strict=True)
            for name in REGULARIZERS
            if spec.get(name)
        ]
        return sum(terms, next(self.parameters()).new_zeros(()))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Groups for an optimiser, with each layer's `lr_scale` applied."""
        groups: dict[float, list[nn.Parameter]] = {}
        for layer, spec in zip(self.layers, self._specs, strict=True):
            groups.setdefault(spec.get("lr_scale", 1.0), []).extend(layer.parameters())
        return [{"params": params, "lr": lr * scale} for scale, params in groups.items()]


def _starting_rows(domain: Domain, rows: Tensor | None, weights: Tensor | None) -> Tensor:
    return domain.uniform(STARTING_ROWS) if rows is None else typical_rows(rows, weights)


def typical_rows(rows: Tensor, weights: Tensor | None) -> Tensor:
    """A systematic sample, in which each row appears in proportion to its weight."""
    count = min(len(rows), STARTING_ROWS)
    if weights is None:
        return rows[torch.linspace(0, len(rows) - 1, count).long()]
    ends = weights.double().cumsum(0)
    return rows[torch.searchsorted(ends, (torch.arange(count) + 0.5) * ends[-1] / count)]


def json_values(value: Any) -> Any:
    """Nested containers, such as Hydra's, as the lists and dicts that a saved file can hold."""
    if isinstance(value, Mapping):
        return {key: json_values(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [json_values(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value
