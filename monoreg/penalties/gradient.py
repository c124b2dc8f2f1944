"""The gradient penalty of Monteiro et al. (2022), for any module."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.penalties import shapes
from monoreg.penalties.backward import with_zero_gradients
from monoreg.penalties.batches import Batch, constrained_columns, constrained_keys
from monoreg.penalties.directions import DirectionPenalty
from monoreg.penalties.encoders import Encodings, ModelAtRows, refuse_differing_inputs
from monoreg.penalties.samplers import FlatSampler, MixupSampler, PointSource, Sampler
from monoreg.probing.isolation import probing
from monoreg.probing.probe import Probe, Transform
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

_VALIDATION_CHUNK = 4096  # Points in one call of the model, which bounds the memory.


class _Call(NamedTuple):
    """One call of the penalty.

    Attributes:
        rows: the batch as flat rows, on the model's device and in its dtype.
        at_rows: what the probe calls in place of the model, if points take more than the domain's
            columns from their rows.
    """

    batch: Batch
    rows: Tensor
    probe: Probe
    at_rows: ModelAtRows | None

    def chunks(self, points: Tensor, most: int) -> Sequence[Tensor]:
        if self.at_rows is not None:
            most = min(most, self.at_rows.most_points())
        return [points] if len(points) <= most else points.split(most)


class GradientPenalty(nn.Module):
    """`penalty(model, x)`: the mean, over sampled points, of `sum_i max(0, -g_i)^2`.

    `g_i = direction_i * (high_i - low_i) * d model / d x_i`, so a feature's units do not matter.
    Each other shape adds a term in finite differences around the same points.
    The penalty makes violations rare and guarantees nothing: `audit` says what was reached.

    The model is probed in eval mode, and its weights, buffers, mode and gradients stay as they
    were. `x` is a tensor of any rank or a dict of tensors. Further arguments go on to the model;
    one with a row for each row of `x` is indexed by point. So are the keys of a dict that no
    constraint touches, if the domain lacks them or has them at another length. Only the points
    that violate are differentiated twice.

    Args:
        constraints: `Constraints` or a list of them; `{output: ...}` for several outputs.
        sampler: gives the points for a batch, and has the `domain`.
        margin: ask directions for slopes of at least this much, in the output's units.
        step: use finite differences over this share of each range, in place of autograd.
        transform: applied to what the model returns, such as `lambda y: y.softmax(-1)`.
        encoders: names of costly submodules that read no constrained feature, such as a text
            encoder. They run once for each row of the batch and not for each point, and under
            `Regularized` not again after the model's own forward pass. The penalty does not
            train them.

    Attributes:
        violating_share: the share of the last call's points that violated.

    >>> from monoreg import BatchSampler, Constraints
    >>> penalty = GradientPenalty(Constraints(increasing=[0]), BatchSampler(Domain([0], [1])))
    >>> penalty(lambda x: -3 * x, torch.rand(8, 1)).item()
    9.0
    """

    def __init__(
        self,
        constraints: AnyConstraints,
        sampler: PointSource,
        *,
        margin: float = 0.0,
        step: float | None = None,
        transform: Transform | None = None,
        encoders: str | Sequence[str] = (),
    ) -> None:
        super().__init__()
        domain = getattr(sampler, "domain", None)
        if not callable(sampler) or domain is None:
            raise InputError(
                f"Expected a sampler with a domain, such as MixupSampler(domain), not {sampler!r}."
            )
        if step is not None and not 0 < step <= 1:
            raise InputError(f"step is {step}. Give a share of the range, above 0 and at most 1.")
        self.encoders = [encoders] if isinstance(encoders, str) else list(encoders)
        if not all(isinstance(name, str) and name for name in self.encoders):
            raise InputError('encoders takes names from model.named_modules(), such as ["text"].')
        self.claims = Claims(constraints, domain)
        self.margin = check_number("margin", margin, zero=True)
        self.sampler, self.step, self.transform = sampler, step, transform
        self.violating_share = 0.0
        self._directions = DirectionPenalty(self.claims)
        self._constrained_keys = constrained_keys(self.claims)
        self._recorded: Encodings | None = None
        self._encoders_are_checked = False

    @classmethod
    def over(
        cls,
        constraints: AnyConstraints,
        domain: Domain,
        *,
        sampler: Callable[[Domain], PointSource] = MixupSampler,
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
        call = self._prepare(model, x, args, kwargs)
        call.batch.check()
        if not self.claims.every:
            return 0.0
        probe, least = call.probe, self.margin / 2
        with probe, _repeatable(self.sampler, call.rows.device), torch.no_grad():
            self._check_encoders(call)
            survey = self.sampler.survey if isinstance(self.sampler, Sampler) else self.sampler
            points = self._from_sampler(call, survey)
            violators = 0
            for chunk in call.chunks(points, _VALIDATION_CHUNK):
                wrong = torch.zeros(len(chunk), dtype=torch.bool, device=chunk.device)
                if self.claims.inequalities:
                    wrong |= shapes.violators(probe, chunk, least, self._generator)
                if len(self.claims):
                    wrong |= self._directions.violators(probe, chunk, least, self.step)
                violators += int(wrong.sum())
        return violators / len(points)

    @contextmanager
    def recording(self, model: nn.Module, *args: Any, **kwargs: Any) -> Iterator[None]:
        """Keeps what `encoders` return while the block calls `model(*args, **kwargs)`.

        The next call of the penalty reuses it, if that is given the same tensors.
        """
        self._recorded = None
        encodings = Encodings(model, self.encoders, (args, kwargs))
        with encodings.recording():
            yield
        self._recorded = encodings

    @property
    def _generator(self) -> torch.Generator | None:
        return self.sampler.generator if isinstance(self.sampler, Sampler) else None

    def _omega(self, model: Callable[..., Any], x: Any, args: tuple, kwargs: dict) -> Tensor:
        call = self._prepare(model, x, args, kwargs)
        if not self.claims.every:
            call.batch.check()
            return call.rows.new_zeros((), requires_grad=True)
        with call.probe:
            _warn_of_batch_statistics(call.probe.modules)
            self._check_encoders(call)
            points = self._training_points(call)
            totals, violators = [], 0
            for chunk in call.chunks(points, len(points)):
                for total, count in self._parts(call, chunk):
                    violators += count
                    if total is not None:
                        totals.append(total)
        vars(self)["violating_share"] = min(1.0, violators / len(points))  # Quicker than setattr.
        omega = sum(totals[1:], totals[0]) / len(points) if totals else points.new_zeros(())
        omega = omega.to(torch.promote_types(call.probe.dtype, torch.float32))
        if not torch.is_grad_enabled():
            return omega
        return with_zero_gradients(omega, _dense_parameters(call))

    def _parts(self, call: _Call, points: Tensor) -> Iterator[tuple[Tensor | None, int]]:
        """The sum over the points and the number of violators, of directions and of shapes."""
        if len(self.claims):
            yield self._directions.total(call.probe, points, call.batch, self.margin, self.step)
        if self.claims.inequalities:
            call.batch.check()
            yield shapes.total(call.probe, points, self.margin, self._generator)

    def _prepare(self, model: Callable[..., Any], x: Any, args: tuple, kwargs: dict) -> _Call:
        batch = Batch(x, self.claims.domain, self._constrained_keys)
        at_rows = None
        if batch.carried or self.encoders:
            size, device = len(batch.rows), batch.rows.device
            encodings = self._encodings(model, batch, x, args, kwargs) if self.encoders else None
            at_rows = ModelAtRows(model, batch.carried, encodings, size)
            model, args = at_rows.for_probe(), (torch.arange(size, device=device), *args)
        probe = Probe(
            model,
            self.claims,
            batch=batch.described,
            transform=self.transform,
            args=args,
            kwargs=kwargs,
        )
        return _Call(batch, batch.rows.to(probe.like), probe, at_rows)

    def _encodings(self, model: Any, batch: Batch, x: Any, args: tuple, kwargs: dict) -> Encodings:
        """Those that were recorded for this batch, or else those of one more forward pass."""
        encodings, self._recorded = self._recorded, None
        inputs = (x, *args), kwargs
        if encodings is None or not encodings.are_of(inputs):
            encodings = Encodings(model, self.encoders, inputs)
            with probing(model, batch.rows.device.type) as bare, encodings.recording():
                torch.no_grad()(bare)(x, *args, **kwargs)
        encodings.check_rows(len(batch.rows))
        return encodings

    def _check_encoders(self, call: _Call) -> None:
        """Once: an encoder that reads a constrained feature would hide its slope when replayed."""
        if self._encoders_are_checked or not self.encoders or call.at_rows is None:
            return
        domain, columns = self.claims.domain, constrained_columns(self.claims)
        inputs = []
        for end in (domain.low, domain.high):
            points = call.rows.clone()
            points[:, columns] = end[columns].to(points)
            with torch.no_grad():
                call.probe(points)
            inputs.append(call.at_rows.encoder_inputs)
        refuse_differing_inputs(*inputs)
        self._encoders_are_checked = True

    def _training_points(self, call: _Call) -> Tensor:
        sampler = self.sampler
        adapts = isinstance(sampler, Sampler) and type(sampler).adapt is not Sampler.adapt
        if adapts and self.training and torch.is_grad_enabled():
            assert isinstance(sampler, Sampler)
            call.batch.check()
            sampler.adapt(call.probe, self.claims.domain.unflatten(call.rows, call.probe.dtype))
        if isinstance(sampler, FlatSampler) and type(sampler).forward is FlatSampler.forward:
            return call.probe.paired(sampler.draw(call.rows))  # Spares two conversions.
        call.batch.check()
        return self._from_sampler(call, sampler)

    def _from_sampler(self, call: _Call, draw: Callable[[Any], Any]) -> Tensor:
        """The points of `draw`, flat, each with its row of the further arguments."""
        domain = self.claims.domain
        drawn = draw(domain.unflatten(call.rows, call.probe.dtype))
        points = domain.rows(drawn, "the sampler's points").detach()
        return call.probe.paired(points.to(call.rows))


def _dense_parameters(call: _Call) -> list[Tensor]:
    """The parameters that the penalty can train, without those that have sparse gradients."""
    left_out = set()
    for module in call.probe.modules:
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse:
            left_out.add(id(module.weight))
    if call.at_rows is not None:
        for encoder in call.at_rows.replayed_modules():
            left_out.update(map(id, encoder.parameters()))
    return [each for each in call.probe.parameters if id(each) not in left_out]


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
