"""A small network that keeps the shapes of its inputs, however it is steered."""

import math

import torch
from torch import Tensor, nn

from monoreg.constrained.encoding.basis import Basis
from monoreg.constrained.smoothing import smooth_relu

_FEWEST_PAIRS = 2  # one for convex inputs and one for concave ones
# At the start a unit reads one term fully, and all the others together at this strength.
_OTHER_TERMS_INIT = 0.5
_SMALLEST_INIT = 0.01  # as a share of a weight's limit, since a weight of 0 gets no gradient
# Of the smooth units. At 1 they would start almost straight over a standardised input.
_SHARPNESS = 4.0


class Head(nn.Module):
    """A monotone network of min-max units (Sill, 1998), whose biases and gates come from outside.

    It has two layers and a readout, and every weight counts by its absolute value. A layer's sums
    come in pairs (a, b), and its units are `max(a, b)` and `min(a, b)`, so the output can bend
    either way and still never falls with a feature. The *steering* gives, for each row, both
    layers' biases, a gate on each unit, and an offset for each output.

    A maximum of convex functions is convex, and a minimum is not. So convex features feed only the
    even pairs, whose minima are then left unread. Concave ones feed the minima of the odd pairs.

    Args:
        hidden: The units in each layer, rounded up to whole pairs.
        members: If given, it holds that many networks, along a first axis.
        smooth: Whether log-sum-exp takes the place of the maximum (Igel, 2024).
    """

    connections: Tensor | None

    def __init__(
        self, basis: Basis, hidden: int, outputs: int, *members: int, smooth: bool = False
    ) -> None:
        super().__init__()
        self.basis, self.hidden, self.outputs, self.smooth = basis, hidden, outputs, smooth
        self.units = units_for(hidden)
        # One tensor holds the three layers side by side, as a step's time is mostly overhead.
        self.weight = nn.Parameter(self._first_weights(members))
        self.register_buffer("connections", self._connections(), persistent=False)

    @property
    def steering_width(self) -> int:
        """The numbers that steer one row."""
        return 3 * self.units + self.outputs

    def forward(self, features: Tensor, steering: Tensor) -> Tensor:
        """Basis outputs and (*members, `steering_width`, rows) -> (*members, outputs, rows)."""
        first, second, readout = self.layer_weights()
        first_bias, second_bias, gate, offset = self._split_steering(steering)
        units = self._units(affine(first_bias, first, features), second, second_bias)
        return affine(offset, readout.mT, units * gate.sigmoid())

    def from_columns(self, x: Tensor, steering: Tensor) -> Tensor:
        """`forward`, from the (columns, rows) that the basis encodes."""
        return self(self.basis(x).to(steering.dtype), steering)

    def after_first_weights(self, sums: Tensor, steering: Tensor) -> Tensor:
        """Finishes `forward` from `layer_weights()[0] @ features`."""
        _, second, readout = self.layer_weights()
        first_bias, second_bias, gate, offset = self._split_steering(steering)
        units = self._units(sums + first_bias, second, second_bias)
        return affine(offset, readout.mT, units * gate.sigmoid())

    def layer_weights(self) -> list[Tensor]:
        """The weights in use: (units, features), (units, units) and (units, outputs)."""
        weight = self.weight.abs()
        if self.connections is not None:
            weight = weight * self.connections
        return list(weight.split_with_sizes([self.basis.width, self.units, self.outputs], -1))

    def resize(self, units: int) -> None:
        """Make room for the weights of a head of `units`. Until they are loaded, all are 0."""
        self.units = units
        columns = self.basis.width + units + self.outputs
        replace_with_zeros(self.weight, *self.weight.shape[:-2], units, columns)
        if (connections := self._connections()) is not None:
            self.connections = connections.to(self.weight)

    def keeps_shapes(self) -> bool:
        """Whether the present weights and buffers give the output the shapes of the terms."""
        if (expected := self._connections()) is not None:
            actual = self.connections
            if actual is None or not torch.equal(actual.cpu().to(expected), expected):
                return False
        return self.basis.keeps_shapes() and bool(self.weight.isfinite().all())

    def extra_repr(self) -> str:
        return f"units={self.units}, outputs={self.outputs}, smooth={self.smooth}"

    def _split_steering(self, steering: Tensor) -> list[Tensor]:
        return list(steering.split_with_sizes([self.units] * 3 + [self.outputs], -2))

    def _units(self, first_sums: Tensor, second: Tensor, second_bias: Tensor) -> Tensor:
        """The second layer's units, with the first's added as a residual."""
        activation = smooth_max_and_min if self.smooth else max_and_min
        units = activation(first_sums)
        return activation(affine(second_bias, second, units)) + units

    def _first_weights(self, members: tuple[int, ...]) -> Tensor:
        basis, units = self.basis, self.units
        terms, source = max(1, len(basis.terms)), basis.source_term()
        is_own_term = source == torch.randint(terms, (*members, units, 1))
        # A term's pieces together start as strong as its total.
        size = torch.where(basis.is_piece(), 1 / torch.tensor(basis.counts)[source], 1.0)
        first = torch.where(is_own_term, 1.0, _OTHER_TERMS_INIT / terms) * size
        # The later layers start as about the mean of their inputs.
        later = torch.full((*members, units, units + self.outputs), 2 / units)
        limits = torch.cat([first, later], -1)
        return limits * torch.empty_like(limits).uniform_(_SMALLEST_INIT, 1)

    def _connections(self) -> Tensor | None:
        """1 for each weight, or 0 where it would break a curvature. None if no term is curved."""
        curvatures = [term.curvature for term in self.basis.terms]
        if not any(curvatures):
            return None
        unit, pairs = torch.arange(self.units, device="cpu")[:, None], self.units // 2
        of_pair = 1 - 2 * (unit % pairs % 2)  # the curvature that the unit's pair may take in
        of_unit = 1 - 2 * (unit // pairs)  # the one that it keeps: a maximum +1, a minimum -1
        of_feature = torch.tensor(curvatures, device="cpu")[self.basis.source_term().cpu()]
        is_curved = torch.isin(of_pair, of_feature)
        is_read = ~is_curved | (of_unit == of_pair)
        first = of_pair * of_feature >= 0
        second = is_read.T & (~is_curved.T | (of_pair == of_pair.T))
        return torch.cat([first, second, is_read.expand(-1, self.outputs)], 1).float()


def units_for(hidden: int) -> int:
    """The units in each layer of a new head."""
    return 2 * max(_FEWEST_PAIRS, math.ceil(hidden / 2))


def max_and_min(sums: Tensor) -> Tensor:
    """The maxima of the two halves of the unit axis, then their minima. Nothing is rounded."""
    if not sums.requires_grad or torch.compiler.is_compiling():
        a, b = sums.chunk(2, -2)
        return torch.cat([torch.maximum(a, b), torch.minimum(a, b)], -2)
    # The gradient of `maximum` takes several times as long as that of this exchange. A weight of
    # 0 or 1 gives either end of `lerp` exactly.
    a, b = sums.detach().chunk(2, -2)
    is_exchanged = (b - a).sign_().relu_()
    return torch.lerp(sums, sums.roll(a.shape[-2], -2), torch.cat([is_exchanged] * 2, -2))


def smooth_max_and_min(sums: Tensor) -> Tensor:
    """As `max_and_min`, with log-sum-exp for the maximum."""
    a, b = sums.chunk(2, -2)
    lead = smooth_relu(a - b, 1 / _SHARPNESS)
    return torch.cat([b + lead, a - lead], -2)


def affine(bias: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    """`bias + weight @ x` for each member. An `x` that they all share takes one large product."""
    if weight.ndim == 2:
        return torch.addmm(bias, weight, x)
    if x.ndim == 3:
        return torch.baddbmm(bias, weight, x)
    return (weight.flatten(0, 1) @ x).unflatten(0, weight.shape[:2]) + bias


def replace_with_zeros(parameter: nn.Parameter, *shape: int) -> None:
    """Give a parameter another shape. It stays the same object, which an optimiser may hold."""
    if parameter.shape != shape:
        parameter.data, parameter.grad = parameter.new_zeros(shape), None
