"""Makes any module monotone by construction."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.arguments import check_choice, check_integer
from monoreg.constrained.format_2 import fit_to_state, upgrade_constrained_state
from monoreg.constrained.head import replace_with_zeros
from monoreg.constrained.inputs import Batch, InputSplitter, as_rows
from monoreg.constrained.inverse import find_root, with_gradients
from monoreg.constrained.outputs import HeadOptions, OutputGroup, with_row
from monoreg.constrained.plan import OutputPlan, guarantee_of_plans, plan_for
from monoreg.constrained.precision import FullPrecision, half_dtype_of, without_autocast
from monoreg.errors import InputError
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee
from monoreg.spec.layout import Feature

_SAMPLE_ROWS = 20_000  # These fix the quantiles well, however many rows `data` has.
_ROWS_WITHOUT_DATA = 241  # evenly spaced, far more than there are keypoints
_STEERING_INIT = 0.5  # The heads start with a mild dependence on the backbone.


class Constrained(nn.Module):
    """A `backbone` of any kind steers a head that keeps `constraints` for all weights and inputs.

    The backbone gets the usual input, with each constrained feature replaced by a constant, and
    any further arguments. It returns (rows, width), from which come the biases and gates of a
    monotone network over the constrained features. The result is (rows, outputs). A backbone that
    returns (rows, k, width), as TabM does, gives (rows, k, outputs). An input with several batch
    axes, such as (batch, time, features), gives (batch, time, outputs).

    Args:
        constraints: Directions, `convex`, `concave`, `valley`, `peak`, `slopes`, `bounds` and
            `anchors`. They hold for every output, or give `{output: Constraints}`.
        width: The size of the last axis of what the backbone returns.
        data: Training inputs. Keypoints go to their quantiles, and are evenly spaced without them.
        outputs: 1 by default, or as many as `constraints` names.
        hidden: The units in each of the head's two layers.
        keypoints: Of the piecewise linear encoding of each constrained feature.
        smooth: Whether the output has continuous first and second derivatives along the
            constrained features. A loss on the slope, such as a likelihood, needs that.
        tails: Outside the domain, a monotone output is "constant", or "linear" with a slope
            that is never 0.

    >>> import torch
    >>> from monoreg import Constraints, Domain
    >>> x = torch.rand(64, 3)
    >>> backbone = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.GELU())
    >>> model = Constrained(backbone, Constraints(increasing=[0]), Domain.from_data(x), width=16)
    >>> bool((model(x + torch.tensor([0.1, 0, 0])) >= model(x)).all())
    True
    """

    free_modules = ("backbone",)

    def __init__(
        self,
        backbone: nn.Module,
        constraints: AnyConstraints,
        domain: Domain,
        *,
        width: int,
        data: Any = None,
        outputs: int | None = None,
        hidden: int = 32,
        keypoints: int = 12,
        smooth: bool = False,
        tails: Literal["constant", "linear"] = "constant",
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise InputError(f"backbone is a {type(backbone).__name__}. Give an nn.Module.")
        if not isinstance(domain, Domain):
            raise InputError(f"Expected a Domain, not {domain!r}. Use Domain.from_data(x).")
        self.constraints, self.domain = constraints, domain
        self.width = check_integer("width", width)
        self.options = HeadOptions(
            hidden=check_integer("hidden", hidden, 2),
            keypoints=check_integer("keypoints", keypoints, 2),
            smooth=bool(check_choice("value of smooth", smooth, (False, True))),
            linear_tails=check_choice("tails", tails, ("constant", "linear")) == "linear",
        )
        plans = _plans(constraints, domain, outputs)
        self.columns = tuple(sorted(set().union(*(plan.columns for plan in plans))))
        if not self.columns and all(plan.is_plain for plan in plans):
            raise InputError("No feature is constrained. Name one, or use the backbone alone.")

        device, dtype = _device_and_dtype(backbone)
        sample = _sample(domain, data, self.columns)
        with torch.device("cpu"):  # where NumPy places the keypoints
            medians = np.quantile(sample, 0.5, axis=0, method="lower")
            self.splitter = InputSplitter(domain, self.columns, medians)
            groups = [OutputGroup(plan, self.columns, sample, self.options) for plan in plans]
            self.groups: Sequence[OutputGroup] = nn.ModuleList(groups)  # type: ignore[assignment]
            self.steer = SteeringLayer(width, torch.cat([g.initial_steering() for g in groups]))
        self.to(device, dtype)
        self.backbone = backbone  # Last, so that it stays on the devices that it is on.
        self.register_load_state_dict_pre_hook(_prepare_state)

    def forward(self, x: Batch, *args: Any, **kwargs: Any) -> Tensor:
        features, steering, shape = self._steered(x, args, kwargs)
        with without_autocast(features.device):
            parts = [group(features, own) for group, own in zip(self.groups, steering, strict=True)]
        outputs = (parts[0] if len(parts) == 1 else torch.cat(parts)).T
        return outputs if len(shape) == 1 else outputs.unflatten(0, shape)

    def inverse(
        self,
        y: Tensor | float,
        x: Batch,
        feature: Feature,
        *args: Any,
        output: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The value of `feature` at which each row's output is `y`, in the shape of the outputs.

        It has gradients for `y`, the other features and the weights. The feature's own value in
        `x` is ignored. It needs a direction, and `tails="linear"` or `slopes` that exclude 0.

        Args:
            y: In the shape of the outputs, with or without their last axis, or one number.
            output: Solve for this output alone. By default each is solved on its own.

        >>> import torch
        >>> from monoreg import Constraints, Domain
        >>> x, box = torch.rand(8, 2), Domain([0, 0], [1, 1])
        >>> model = Constrained(nn.Linear(2, 4), Constraints([0]), box, width=4, tails="linear")
        >>> torch.allclose(model.inverse(model(x), x, 0), x[:, :1], atol=1e-4)
        True
        """
        column = self.domain.index(feature)
        places = [
            (number, place)
            for number, group in enumerate(self.groups)
            for place in range(group.plan.outputs)
        ]
        if output is not None:
            places = [places[check_choice("output", output, range(len(places)))]]
        features, steering, shape = self._steered(x, args, kwargs)
        targets = _targets(y, shape, len(places), like=steering[0])
        with without_autocast(features.device):
            solutions = [
                self._solve(self.groups[number], place, column, target, features, steering[number])
                for (number, place), target in zip(places, targets, strict=True)
            ]
        return torch.stack(solutions, 1).unflatten(0, shape)

    def guarantee(self) -> Guarantee:
        """What the audit may rely on, without looking inside the backbone."""
        is_sound = self.splitter.hides_its_columns()
        plans = [
            group.plan if is_sound and group.keeps_plan() else OutputPlan(group.plan.outputs, ())
            for group in self.groups
        ]
        return guarantee_of_plans(plans, self.domain)

    def extra_repr(self) -> str:
        return repr(self.constraints)

    def _steered(self, x: Batch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_Steered":
        """Runs the backbone."""
        batch_axes = self.splitter.batch_axes(x)
        if len(batch_axes) > 1:
            x, args, kwargs = (as_rows(each, batch_axes) for each in (x, args, kwargs))
        features, rest = self.splitter(x)
        if (dtype := half_dtype_of(self.backbone)) is not None:
            rest = self.splitter.cast(rest, dtype)
        embedding = self._checked(self.backbone(rest, *args, **kwargs), features.shape[1])

        shape = tuple(embedding.shape[:-1])
        if len(shape) > 1:  # The backbone has members, each of which gets the row's features.
            features = features.repeat_interleave(math.prod(shape[1:]), 1)
            embedding = embedding.flatten(0, -2)
        if len(batch_axes) > 1:
            shape = (*batch_axes, *shape[1:])
        with without_autocast(features.device):
            steering = self.steer(embedding)
        if len(self.groups) == 1:
            return _Steered(features, [steering], shape)
        return _Steered(features, steering.split([g.steering_width for g in self.groups]), shape)

    def _checked(self, embedding: object, rows: int) -> Tensor:
        if not isinstance(embedding, Tensor):
            raise InputError(
                f"The backbone returned a {type(embedding).__name__}. Make it return one tensor "
                f"of shape (rows, {self.width})."
            )
        has_rows = embedding.ndim >= 2 and embedding.shape[0] == rows
        if not has_rows or embedding.shape[-1] != self.width:
            fix = (
                f"Give width={embedding.shape[-1]}."
                if has_rows
                else "Return a vector for each row."
            )
            raise InputError(
                f"The backbone returned shape {tuple(embedding.shape)}, but width={self.width} "
                f"asks for ({rows}, {self.width}). {fix}"
            )
        return embedding.dequantize() if embedding.is_quantized else embedding

    def _solve(
        self,
        group: OutputGroup,
        place: int,
        column: int,
        target: Tensor,
        features: Tensor,
        steering: Tensor,
    ) -> Tensor:
        """The values of `column` at which the group's output `place` equals `target`."""
        direction = self._invertible_direction(group.plan, column)
        _check_within_bounds(target, group.plan)
        position, features = self.columns.index(column), features.to(target.dtype)

        def excess(values: Tensor) -> Tensor:
            outputs = group(with_row(features, position, values), steering)
            return direction * (outputs[place] - target)

        low, high = self.domain.low[column].item(), self.domain.high[column].item()
        root = find_root(excess, torch.full_like(target, (low + high) / 2), (high - low) / 2 or 1)
        for anchor in group.plan.anchors:  # Beyond it the output may be flat, at the same value.
            if anchor.column == column:
                root = torch.where(target == group.plan.anchored_value, anchor.at, root)
        return with_gradients(excess, root) if excess(root).requires_grad else root

    def _invertible_direction(self, plan: OutputPlan, column: int) -> int:
        label = self.domain.label(column)
        if not plan.direction(column):
            raise InputError(
                f"The output has no inverse along feature {label}, which has no direction. "
                "List it under increasing or decreasing."
            )
        (term,) = (term for term in plan.terms if term.column == column)
        if not (term.least_slope or (self.options.linear_tails and term.most_slope)):
            raise InputError(
                f"The output may be flat along feature {label}, so it has no inverse. Build the "
                'model with tails="linear", or with `slopes` that exclude 0.'
            )
        return term.direction


class SteeringLayer(FullPrecision):
    """A linear layer from the backbone's (rows, width) to the heads' (outputs, rows).

    It is no `nn.Linear`, so that tools which quantise or adapt every such layer leave it alone.

    Args:
        start: The bias of each output, before noise is added.
    """

    def __init__(self, width: int, start: Tensor) -> None:
        super().__init__()
        outputs, limit = len(start), _STEERING_INIT / math.sqrt(width)
        self.weight = nn.Parameter(torch.empty(outputs, width).uniform_(-limit, limit))
        self.bias = nn.Parameter(start + _STEERING_INIT * (2 * torch.rand(outputs) - 1))

    def forward(self, embedding: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, embedding.to(self.weight.dtype).T)


class _Steered(NamedTuple):
    """What the heads take: (columns, n) features, and (numbers, n) of steering for each group.

    Attributes:
        shape: The axes of the result that `n` stands for.
    """

    features: Tensor
    steering: Sequence[Tensor]
    shape: tuple[int, ...]


def _plans(constraints: AnyConstraints, domain: Domain, outputs: int | None) -> list[OutputPlan]:
    """One plan for all outputs, or one for each."""
    if not isinstance(constraints, Mapping):
        count = 1 if outputs is None else check_integer("outputs", outputs)
        return [plan_for(Constraints.combine(constraints), domain, count)]
    named = [check_integer("An output in constraints", output, 0) for output in constraints]
    least = max(named, default=0) + 1
    count = least if outputs is None else check_integer("outputs", outputs, least)
    of_each = [constraints.get(output, Constraints()) for output in range(count)]
    return [plan_for(Constraints.combine(each), domain, 1) for each in of_each]


def _sample(domain: Domain, data: Any, columns: Sequence[int]) -> np.ndarray:
    """Rows of the constrained columns that span the domain: of `data`, or else evenly spaced."""
    low, high = domain.low[list(columns)], domain.high[list(columns)]
    if data is None:
        shares = torch.linspace(0, 1, _ROWS_WITHOUT_DATA, dtype=low.dtype, device="cpu")
        values = torch.lerp(low, high, shares[:, None])
    else:
        rows = domain.rows(data, "the data").detach()
        values = rows[:: math.ceil(len(rows) / _SAMPLE_ROWS), list(columns)].cpu().double()
        values = torch.cat([values.clamp(low, high), low[None], high[None]])
    for position, column in enumerate(columns):
        values[:, position] = domain.nearest(column, values[:, position])
    return values.numpy()


def _device_and_dtype(backbone: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The head goes beside the backbone's weights, in float32 unless those are wider."""
    device, dtype = torch.get_default_device(), torch.get_default_dtype()
    for weight in backbone.parameters():
        if weight.is_floating_point() and not weight.is_meta:
            device, dtype = weight.device, weight.dtype
            break
    return device, torch.float64 if dtype == torch.float64 else torch.float32


def _targets(y: Tensor | float, shape: tuple[int, ...], outputs: int, like: Tensor) -> Tensor:
    """`y` as (outputs, n)."""
    y = torch.as_tensor(y, dtype=like.dtype, device=like.device)
    if y.shape == shape:
        y = y[..., None]
    if y.ndim and y.shape not in ((*shape, outputs), (*shape, 1)):
        raise InputError(f"y has shape {tuple(y.shape)}. Give the outputs' {(*shape, outputs)}.")
    return y.expand(*shape, outputs).reshape(-1, outputs).T


def _check_within_bounds(target: Tensor, plan: OutputPlan) -> None:
    low, high = plan.bounds
    if plan.anchored_side:
        low, high = sorted([plan.anchored_value, high if plan.anchored_side > 0 else low])
    is_reached = (target > low) & (target < high)
    if plan.anchors:
        is_reached |= target == plan.anchored_value
    if not is_reached.all():
        row = int((~is_reached).nonzero()[0])
        raise InputError(
            f"y is {target[row].item():g} in row {row}, which the output never reaches. "
            f"Give numbers strictly between {low:g} and {high:g}."
        )


def _prepare_state(model: Constrained, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before `load_state_dict`, upgrade a state of format 2 and make room for its wider heads."""
    upgrade_constrained_state(state, prefix)
    for number, group in enumerate(model.groups):
        fit_to_state(group.heads[0], state.get(f"{prefix}groups.{number}.heads.0.weight"))
    outputs = sum(group.steering_width for group in model.groups)
    replace_with_zeros(model.steer.weight, outputs, model.width)
    replace_with_zeros(model.steer.bias, outputs)
