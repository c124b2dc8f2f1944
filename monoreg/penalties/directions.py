"""The part of the gradient penalty that keeps each feature's direction.

It runs at every training step, so its usual case is kept lean: one output, continuous features and
a model that autograd can follow. That case waits for the device once, to learn how many points
violate. All other cases go through `Slopes`.
"""

import warnings

import torch
from torch import Tensor

from monoreg.penalties.backward import input_layer, prepare_double_backward
from monoreg.penalties.batches import Batch
from monoreg.probing.failures import is_autograd_failure
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import FALLBACK_STEP, Slopes
from monoreg.spec.claims import Claims

# Up to this share of violators, it is quicker to call the model again on them alone than to
# differentiate twice through all points. scripts/benchmarks/bench_penalty.py shows both sides.
_MOST_TO_RERUN = 0.35
# With this many unconstrained columns, skipping them in the first layer repays finding that layer.
_MANY_FREE_COLUMNS = 32


class DirectionPenalty:
    """`sum_i max(0, margin - g_i)^2`, summed over some points.

    With a `step`, slopes are finite differences over that share of each range.
    """

    def __init__(self, claims: Claims) -> None:
        self.claims = claims
        self._is_usual = len(claims.outputs) == 1 and not claims.discrete.any()
        self._on_device: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor]] = {}

    def total(
        self, probe: Probe, points: Tensor, batch: Batch, margin: float, step: float | None
    ) -> tuple[Tensor | None, int]:
        """The sum, or None if it is 0, and the number of points that violate.

        If gradients are enabled, the sum has a graph through those points.
        """
        if self._is_usual and step is None:
            try:
                if found := self._by_autograd(probe, points, batch, margin):
                    return found
            except RuntimeError as error:
                if not is_autograd_failure(error):
                    raise
        batch.check()
        return self._by_any_means(probe, points, margin, step)

    def violators(
        self, probe: Probe, points: Tensor, least_slope: float, step: float | None
    ) -> Tensor:
        """Whether each point has a slope under `least_slope`."""
        return ~(self._slopes(probe, points, step, graph=False)[1] >= least_slope).all(1)

    def _by_autograd(
        self, probe: Probe, points: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor | None, int] | None:
        """None if autograd does not see a feature, or cannot differentiate the model twice."""
        slopes = self._autograd_slopes(probe, points)
        # Sums are used because they are several times quicker than `any` on so few columns.
        shortfall = _shortfall(slopes, margin)
        of_points, of_features = shortfall.detach().sum(1), slopes.detach().sum(0)
        violators, seen = batch.read(of_points.count_nonzero(), of_features.count_nonzero())
        if seen < len(self.claims):
            return None
        if not violators:
            return None, 0
        if torch.is_grad_enabled():
            if violators <= _MOST_TO_RERUN * points.shape[0]:
                del slopes, shortfall  # Frees the graph through all points.
                # `nonzero` would wait for the device again. NaN counts as the largest.
                rows = of_points.topk(violators, sorted=False).indices
                slopes = self._autograd_slopes(probe, points.index_select(0, rows))
                shortfall = _shortfall(slopes, margin)
            if not prepare_double_backward(slopes):
                return None
        return (shortfall * shortfall).sum(), violators

    def _autograd_slopes(self, probe: Probe, points: Tensor) -> Tensor:
        """The (points, claims) slopes, with a graph if gradients are enabled."""
        create_graph = torch.is_grad_enabled()
        columns, factors = self._columns_and_factors(points)
        points = points.clone() if points.is_inference() else points.detach()
        with torch.enable_grad():
            scores = probe(points.requires_grad_())
        if not scores.requires_grad:
            return factors.new_zeros(len(points), len(columns))
        layer = None
        if points.shape[1] - len(self.claims) >= _MANY_FREE_COLUMNS:
            layer = input_layer(scores, points, probe.modules)
        gradients = _column_gradients(scores, points, columns, layer, create_graph)
        points.requires_grad_(False)  # Nothing reads a penalty's gradient at its points.
        return gradients * factors

    def _columns_and_factors(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each claim's column, and its direction times its range, copied to a device only once."""
        key = points.device, torch.promote_types(points.dtype, torch.float32)
        if key not in self._on_device:
            self._on_device[key] = self.claims.column.to(key[0]), self.claims.factor.to(*key)
        return self._on_device[key]

    def _by_any_means(
        self, probe: Probe, points: Tensor, margin: float, step: float | None
    ) -> tuple[Tensor | None, int]:
        graph = torch.is_grad_enabled()
        slopes, values = self._slopes(probe, points, step, graph)
        wrong = ~(values >= margin)
        rows = wrong.any(1).nonzero().flatten()
        if not len(rows):
            return None, 0
        if graph:
            if len(rows) <= _MOST_TO_RERUN * len(points):
                points, wrong = points[rows], wrong[rows]
                step, by_differences = slopes.step, slopes.by_differences
                del slopes, values  # Frees the graph through all points.
                slopes = Slopes(probe, points, step, graph=True, by_differences=by_differences)
            values = slopes.values()
            if not prepare_double_backward(values):
                _warn_of_differences("the model has no second derivative")
                values = Slopes(probe, points, FALLBACK_STEP).values()
        return (margin - values).where(wrong, 0).relu().square().sum(), len(rows)

    @torch.no_grad()
    def _slopes(
        self, probe: Probe, points: Tensor, step: float | None, graph: bool
    ) -> tuple[Slopes, Tensor]:
        """The slopes, and their values with no graph."""
        try:
            slopes = Slopes(probe, points, step, graph=graph)
            return slopes, slopes.values().detach()
        except RuntimeError as error:
            if not is_autograd_failure(error):
                raise
            slopes = Slopes(probe, points, step or FALLBACK_STEP)
            values = slopes.values()
            _warn_of_differences(f"autograd failed on the model ({error})")
            return slopes, values

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_on_device": {}}  # A copy may be loaded where that device is absent.


def _shortfall(slopes: Tensor, margin: float) -> Tensor:
    return (margin - slopes if margin else -slopes).relu_()


def _column_gradients(
    scores: Tensor,
    points: Tensor,
    columns: Tensor,
    layer: tuple[torch.autograd.graph.Node, Tensor] | None,
    create_graph: bool,
) -> Tensor:
    """The gradient of each score along some columns of its point.

    Autograd would multiply by the whole weight of the input `layer`, here and twice more in the
    second backward pass. So it is stopped at that layer, and only those columns are multiplied.
    """
    at_layer: list[Tensor | None] = []

    def stop(gradients: tuple[Tensor | None, ...]) -> tuple[None]:
        at_layer.append(gradients[0])
        return (None,)

    hook = None if layer is None else layer[0].register_prehook(stop)
    (gradient,) = torch.autograd.grad(
        scores, points, torch.ones_like(scores), create_graph=create_graph, allow_unused=True
    )
    parts = [] if gradient is None else [gradient.index_select(1, columns)]
    if hook is not None and layer is not None:
        hook.remove()
        weight = layer[1].index_select(1, columns)
        parts += [each @ weight for each in at_layer if each is not None]
    if not parts:
        return points.new_zeros(len(points), len(columns))
    return sum(parts[1:], parts[0])


def _warn_of_differences(cause: str) -> None:
    warnings.warn(
        f"The penalty uses finite differences, since {cause}. "
        f"Pass step={FALLBACK_STEP} to GradientPenalty to choose them from the start.",
        stacklevel=2,
    )
