"""What every constrained layer shares: weights that are feasible whenever they are used."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.layers.cache import ContentCache
from monoreg.layers.fusion import has_nan, holds_values, is_eager
from monoreg.spec.guarantee import Guarantee

Model = TypeVar("Model", bound=nn.Module)


class ConstrainedLayer(nn.Module):
    """A layer `(..., in_features) -> (..., out_features)` that keeps its constraints by itself.

    Every call uses the projection of `weight` onto the feasible set. An eager call in training
    mode also writes the projection back, so a plain optimiser loop is projected gradient descent.
    Other calls leave `weight` alone, and hand it the gradient at the projected point.
    `state_dict()` and all accessors give projected values.

    Outputs are stored column by column, which is what the next layer's kernel reads.

    >>> from monoreg.layers import LinearEmbedding
    >>> LinearEmbedding(2, 1, directions=[1, -1]).signs()
    tensor([[ 1., -1.]])
    """

    weight: nn.Parameter
    _takes_nan = False

    def __init__(self, in_features: int, out_features: int, weight: Tensor) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(weight.to(torch.get_default_dtype()).contiguous())
        self._projection, self._tables = ContentCache(), ContentCache()
        self._frozen = False

    def forward(self, x: Tensor) -> Tensor:
        self._check_input(x)
        weight = self._feasible_weight()
        if x.dtype != weight.dtype:
            x = x.to(weight.dtype)
        if x.ndim == 2:
            return self._evaluate(x.t(), weight).t()
        columns = x.reshape(-1, self.in_features).t()
        return self._evaluate(columns, weight).t().reshape(*x.shape[:-1], self.out_features)

    def signs(self) -> Tensor:
        """How each output depends on each input, read from the weights in use: (outputs, inputs).

        0: not at all. +1: it never falls. -1: it never rises. NaN: it may go either way.
        """
        weight = self._projected_weight()
        return self._signs(weight).masked_fill(~weight.isfinite().all(), torch.nan)

    def guarantee(self) -> Guarantee:
        """The signs, and the further shapes that the weights in use have. `audit` reads it."""
        return Guarantee(self.signs())

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        """(inputs, batch) -> (outputs, batch)."""
        raise NotImplementedError

    def _project(self, weight: Tensor) -> Tensor:
        """The nearest feasible weights, as a new tensor."""
        raise NotImplementedError

    def _signs(self, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def _projected_weight(self) -> Tensor:
        """The feasible weights, detached. Callers must not write to them."""
        weight = self.weight
        if self._frozen:
            return weight.detach()
        return self._projection.get(lambda: self._project(weight.detach()), *self._sources(weight))

    def _sources(self, weight: Tensor) -> tuple[Tensor, ...]:
        """The saved tensors on which the projection depends."""
        return (weight,)

    def _feasible_weight(self) -> Tensor:
        """The feasible weights, attached to the graph."""
        weight = self.weight
        if self.training and isinstance(weight, nn.Parameter) and holds_values(weight):
            self._write_back(weight.data)  # `.data` keeps the graph of an earlier call valid.
            return weight
        projected = self._projected_weight()
        if self._frozen or (not torch.is_grad_enabled() and holds_values(weight)):
            return projected
        return projected + (weight - weight.detach())

    def _write_back(self, weight: Tensor) -> None:
        """Project in place. A layer may do so directly, where that is cheaper than the cache."""
        kept = self._projection.peek(*self._sources(weight))
        weight.copy_(projected := self._project(weight) if kept is None else kept)
        self._projection.put(projected, *self._sources(weight))

    def _check_input(self, x: Tensor) -> None:
        name = type(self).__name__
        if not x.ndim or x.shape[-1] != self.in_features:
            raise InputError(
                f"This {name} takes (batch, {self.in_features}), but got {tuple(x.shape)}."
            )
        if self._takes_nan or not (x.is_cpu and is_eager(x)):
            return
        if has_nan(x.float().numpy(force=True)):
            raise InputError(
                f"There is NaN in column {int(x.isnan().nonzero()[0, -1])} of the input of a "
                f"{name}. For missing values, start with a Calibrator(missing=True). If the data "
                "has none, the layers before this one have diverged: lower the learning rate."
            )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and is_eager(self.weight) and not self.weight.is_meta:
            projected = self._projected_weight()
            if not torch.equal(projected, self.weight):
                destination[prefix + "weight"] = projected.clone()


def for_export(model: Model) -> Model:
    """An eval-mode copy whose layers hold projected weights, and so trace no projection."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, ConstrainedLayer):
            layer.weight.copy_(layer._projected_weight())
            layer._frozen = True
    return model


def trend(rises: Tensor, falls: Tensor) -> Tensor:
    """The sign of a dependence, from whether it rises anywhere and whether it falls anywhere."""
    return (rises.float() - falls.float()).masked_fill(rises & falls, torch.nan)
