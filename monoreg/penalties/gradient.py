"""The gradient penalty of Monteiro et al. (2022), for any module."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.penalties import shapes
from monoreg.penalties.backward import prepare_double_backward, reaching
from monoreg.penalties.samplers import MixupSampler, Sampler
from monoreg.probing.probe import Probe, Transform
from monoreg.probing.slopes import FALLBACK_STEP, Slopes
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

_REUSE_ABOVE = 0.35  # Past this share of violators, a second forward pass costs more than it saves.
_CHUNK = 4096


class GradientPenalty(nn.Module):
    """`penalty(model, x)`: the mean, over sampled points, of `sum_i max(0, -g_i)^2`.

    `g_i = direction_i * (high_i - low_i) * d model / d x_i`, so a feature's units do not matter.
    Each other shape adds a term in finite differences around the same points.
    The penalty makes violations rare and guarantees nothing: `audit` says what was reached.

    The model is probed in eval mode, and its weights, buffers, mode and gradients stay as they
    were. `x` is a tensor of any rank or a dict of tensors. Further arguments go on to the model;
    one with a row for each row of `x` is indexed by point. Only the points that violate are
    differentiated twice.

    Args:
        constraints: `Constraints` or a list of them; `{output: ...}` for several outputs.
        sampler: gives the points for a batch, and has the `domain`.
        margin: ask directions for slopes of at least this much, in the output's units.
        step: use finite differences over this share of each range, in place of autograd.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.

    >>> from monoreg import BatchSampler, Constraints
    >>> penalty = GradientPenalty(Constraints(increasing=[0]), BatchSampler(Domain([0], [1])))
    >>> penalty(lambda x: -3 * x, torch.rand(8, 1)).item()
    9.0
    """

    def __init__(
        self,
        constraints: AnyConstraints,
        sampler: Callable[[Any], Any],
        *,
        margin: float = 0.0,
        step: float | None = None,
        transform: Transform | None = None,
    ) -> None:
        super().__init__()
        domain = getattr(sampler, "domain", None)
        if not callable(sampler) or domain is None:
            raise InputError(
                f"Expected a sampler with a domain, such as MixupSampler(domain), not {sampler!r}."
            )
        if step is not None and not 0 < step <= 1:
            raise InputError(f"step is {step}. Give a share of the range, above 0 and at most 1.")
        self.claims = Claims(constraints, domain)
        self.margin = check_number("margin", margin, zero=True)
        self.sampler, self.step, self.transform = sampler, step, transform

    @classmethod
    def over(
        cls,
        constraints: AnyConstraints,
        domain: Domain,
        *,
        sampler: Callable[[Domain], Callable[[Any], Any]] = MixupSampler,
        **options: Any,
    ) -> "GradientPenalty":
        """Build from a domain and a sampler's class, as a config file does."""
        return cls(constraints, sampler(domain), **options)

    def forward(self, model: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Tensor:
        if torch.compiler.is_compiling():  # Compiled code cannot be differentiated twice.
            return torch.compiler.disable(self._omega)(model, x, args, kwargs)
        return self._omega(model, x, args, kwargs)

    def violation(self, model: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> float:
        """The share of points with a slope under half the margin, on the same draws each call."""
        x, probe = self._probe(model, x, args, kwargs)
        if not self.claims.every:
            return 0.0
        with probe, _repeatable(self.sampler, x.device), torch.no_grad():
            draw = self.sampler.survey if isinstance(self.sampler, Sampler) else self.sampler
            wrong = []
            for points in self._points(probe, draw, x).split(_CHUNK):
                wrong.append(shapes.violators(probe, points, self.margin / 2, self._generator))
                if len(self.claims):
                    wrong[-1] |= ~self._slopes(probe, points)[1].ge(self.margin / 2).all(1)
        return torch.cat(wrong).double().mean().item()

    @property
    def _generator(self) -> torch.Generator | None:
        return self.sampler.generator if isinstance(self.sampler, Sampler) else None

    def _omega(self, model: Callable[..., Any], x: Any, args: tuple, kwargs: dict) -> Tensor:
        x, probe = self._probe(model, x, args, kwargs)
        if not self.claims.every:
            return x.new_zeros((), requires_grad=True)
        with probe:
            _warn_of_batch_statistics(probe.modules)
            if isinstance(self.sampler, Sampler) and self.training and torch.is_grad_enabled():
                self.sampler.adapt(probe, self._for_sampler(probe, x))
            points = self._points(probe, self.sampler, x)
            terms = self._direction_terms(probe, points) if len(self.claims) else []
            terms += shapes.terms(probe, points, self.margin, self._generator)
        wide = torch.promote_types(probe.dtype, torch.float32)
        return reaching(sum(terms, x.new_zeros(())).to(wide), probe)

    def _direction_terms(self, probe: Probe, points: Tensor) -> list[Tensor]:
        """The directions' part of Omega, with a graph through the points that violate."""
        graph, count = torch.is_grad_enabled(), len(points)
        slopes, values = self._slopes(probe, points, graph)
        wrong = ~(values >= self.margin)
        if not len(rows := wrong.any(1).nonzero().flatten()):
            return []
        if graph:
            if len(rows) <= _REUSE_ABOVE * count:
                points, wrong = points[rows], wrong[rows]
                step, known = slopes.step, slopes.by_differences
                del slopes, values  # Frees the graph through all points.
                slopes = Slopes(probe, points, step, graph=True, by_differences=known)
            values = slopes.values()
            if not prepare_double_backward(values):
                _warn_of_differences("the model has no second derivative")
                values = Slopes(probe, points, FALLBACK_STEP).values()
        return [(self.margin - values).where(wrong, 0).relu().square().sum() / count]

    def _slopes(self, probe: Probe, points: Tensor, graph: bool = False) -> tuple[Slopes, Tensor]:
        """The slopes, and their values with no graph."""
        with torch.no_grad():
            try:
                slopes = Slopes(probe, points, self.step, graph=graph)
                return slopes, slopes.values().detach()
            except RuntimeError as error:
                slopes = Slopes(probe, points, self.step or FALLBACK_STEP)
                values = slopes.values()
                _warn_of_differences(f"autograd failed on the model ({error})")
                return slopes, values

    def _probe(self, model: Any, x: Any, args: tuple, kwargs: dict) -> tuple[Tensor, Probe]:
        rows = self.claims.domain.rows(x, "the batch").detach()
        probe = Probe(
            model, self.claims, batch=x, transform=self.transform, args=args, kwargs=kwargs
        )
        return rows.to(probe.like), probe

    def _points(self, probe: Probe, draw: Callable[[Any], Any], x: Tensor) -> Tensor:
        """The sampler's points, flat, each with its row of the further arguments."""
        points = draw(self._for_sampler(probe, x))
        if not self._has_own_sampler:
            points = self.claims.domain.rows(points, "the sampler's points")
        return probe.paired(points.detach().to(x))

    def _for_sampler(self, probe: Probe, x: Tensor) -> Any:
        """Our own samplers also take flat rows, which spares converting them twice."""
        return x if self._has_own_sampler else self.claims.domain.unflatten(x, probe.dtype)

    @property
    def _has_own_sampler(self) -> bool:
        return type(self.sampler).__module__ == Sampler.__module__


def _warn_of_differences(cause: str) -> None:
    warnings.warn(
        f"The penalty uses finite differences, since {cause}. "
        f"Pass step={FALLBACK_STEP} to GradientPenalty to choose them from the start.",
        stacklevel=2,
    )


def _warn_of_batch_statistics(modules: list[nn.Module]) -> None:
    for module in modules:
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and (
            module.training or module.running_mean is None
        ):
            warnings.warn(
                f"{module} mixes the rows of a batch even in eval mode, so slopes are not those "
                "of single rows. Give it running statistics, or use LayerNorm.",
                stacklevel=2,
            )


@contextmanager
def _repeatable(sampler: object, device: torch.device) -> Iterator[None]:
    """Fixes the sampler's draws, then puts every random stream back where it was."""
    streams = [torch.default_generator]
    if device.type == "cuda":
        streams.append(torch.cuda.default_generators[device.index])
    if isinstance(own := getattr(sampler, "generator", None), torch.Generator):
        streams.append(own)
    states = [stream.get_state() for stream in streams]
    try:
        for stream in streams:
            stream.manual_seed(0)
        yield
    finally:
        for stream, state in zip(streams, states, strict=True):
            stream.set_state(state)
