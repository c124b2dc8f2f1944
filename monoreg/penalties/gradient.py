"""The gradient penalty of Monteiro et al. (2022), for any module."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.penalties.samplers import MixupSampler, Sampler
from monoreg.probing.probe import Probe, Transform
from monoreg.probing.slopes import FALLBACK_STEP, Slopes
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

_REUSE_ABOVE = 0.8  # Past this share of violators, a second forward pass costs more than it saves.
_CHUNK = 4096


class GradientPenalty(nn.Module):
    """`penalty(model, x)`: the mean, over sampled points, of `sum_i max(0, -g_i)^2`.

    `g_i = direction_i * (high_i - low_i) * d model / d x_i`, so a feature's units do not matter.
    The penalty makes violations rare and guarantees nothing: `audit` says what was reached.

    The model is probed in eval mode, and its weights, buffers, mode and gradients stay as they
    were. Further arguments go on to the model; a tensor with one row for each row of `x` is
    indexed by point. Only the points that violate are differentiated twice.

    Args:
        constraints: `Constraints`, or `{output: Constraints}` for a model with several outputs.
        sampler: gives the points for a batch, and has the `domain`.
        margin: ask for slopes of at least this much, in the output's units, in place of 0.
        step: use finite differences over this share of each range, in place of autograd.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.
    """

    def __init__(
        self,
        constraints: AnyConstraints,
        sampler: Callable[[Tensor], Tensor],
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
        sampler: Callable[[Domain], Callable[[Tensor], Tensor]] = MixupSampler,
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
        if not len(self.claims):
            return 0.0
        with probe, _repeatable(self.sampler, x.device):
            draw = self.sampler.survey if isinstance(self.sampler, Sampler) else self.sampler
            points = self._checked(draw(x), x)
            wrong = [
                self._slopes(probe, points[rows], rows)[1].ge(self.margin / 2).all(1).logical_not()
                for rows in torch.arange(len(points), device=x.device).split(_CHUNK)
            ]
        return torch.cat(wrong).double().mean().item()

    def _omega(self, model: Callable[..., Any], x: Any, args: tuple, kwargs: dict) -> Tensor:
        x, probe = self._probe(model, x, args, kwargs)
        if not len(self.claims):
            return x.new_zeros((), requires_grad=True)
        with probe:
            _warn_of_batch_statistics(probe.modules)
            if isinstance(self.sampler, Sampler) and self.training and torch.is_grad_enabled():
                self.sampler.adapt(probe, x)
            points = self._checked(self.sampler(x), x)
            slopes, values = self._slopes(probe, points, None)
            if torch.is_grad_enabled():
                values = self._differentiable(slopes, ~(values >= self.margin))
            omega = (self.margin - values).relu().square().sum() / len(points)
        return omega.requires_grad_() if torch.is_grad_enabled() else omega

    def _slopes(self, probe: Probe, points: Tensor, rows: Tensor | None) -> tuple[Slopes, Tensor]:
        try:
            slopes = Slopes(probe, points, rows, self.step)
            return slopes, slopes.values()
        except RuntimeError as error:
            slopes = Slopes(probe, points, rows, self.step or FALLBACK_STEP)
            values = slopes.values()
            _warn_of_differences(f"autograd failed on the model ({error})")
            return slopes, values

    def _differentiable(self, slopes: Slopes, wrong: Tensor) -> Tensor:
        """The slopes that fall short, with a graph. The others are set to the margin."""
        probe, points, by_differences = slopes.probe, slopes.points, slopes.by_differences
        rows = wrong.any(1).nonzero().flatten()
        if not len(rows):  # No slope, from a graph that hands each parameter a gradient of zero.
            nothing = [w.flatten()[:0].to(points) for w in probe.parameters]
            return torch.cat([points.new_zeros(0), *nothing])
        if len(rows) > _REUSE_ABOVE * len(points):
            rows = torch.arange(len(points), device=points.device)
        else:
            slopes = Slopes(probe, points[rows], rows, slopes.step)
        values = slopes.differentiable(by_differences)
        if _has_no_derivative(values):
            _warn_of_differences("the model has no second derivative")
            slopes = Slopes(probe, points[rows], rows, FALLBACK_STEP)
            return slopes.differentiable(slopes.by_differences)
        return values.where(wrong[rows], self.margin)

    def _probe(self, model: Any, x: Any, args: tuple, kwargs: dict) -> tuple[Tensor, Probe]:
        x = self.claims.domain.rows(x, "the batch").detach()
        probe = Probe(
            model, self.claims, batch=x, transform=self.transform, args=args, kwargs=kwargs
        )
        return x.to(probe.like), probe

    def _checked(self, points: Tensor, like: Tensor) -> Tensor:
        if type(self.sampler).__module__ != Sampler.__module__:
            points = self.claims.domain.rows(points, "the sampler's points")
        return points.detach().to(like)


def _has_no_derivative(values: Tensor) -> bool:
    """Whether a backward pass from `values` would meet an operation with no formula."""
    waiting, seen = [values.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if type(node).__name__ in ("NotImplemented", "Error"):
                return True
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return False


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
