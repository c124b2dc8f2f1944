"""Repairs a torch module: with new weights if the bounds can follow it, else with a new head."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from monoreg.arguments import check_choice
from monoreg.checks.audit import audit
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.graph.tracing.tracer import Unsupported
from monoreg.penalties.bound import BoundPenalty, SlopeBounds
from monoreg.penalties.encoders import tensors_in
from monoreg.probing.isolation import probing, unwrapped
from monoreg.probing.probe import Probe, Transform
from monoreg.repairing.backbones import OutputColumns, as_columns, teach_constrained
from monoreg.repairing.nets import train_until_bounded
from monoreg.repairing.result import Repair, measure_change, split_rows
from monoreg.repairing.teaching import Lessons, ToColumns
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

ModuleMethod = Literal["auto", "weights", "constrained"]

_CHUNK = 256  # Rows in one call, when the change is measured.
_ROWS_FOR_DEVIATION = 2048  # These give the output's standard deviation to about 2%.


class _NoProof(Exception):
    """One way of repairing cannot reach a proof. The message says why."""


def repair_module(
    model: nn.Module,
    constraints: AnyConstraints,
    domain: Domain,
    data: Any,
    *,
    budget: float = 10.0,
    seed: int = 0,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    transform: Transform | None = None,
    method: ModuleMethod = "auto",
) -> Repair:
    """`repair` for a module. The arguments are described there."""
    check_choice("method", method, ("auto", "weights", "constrained"))
    job = _Job(unwrapped(model), constraints, domain, data, budget, seed, args, kwargs, transform)
    verdict = job.audit(job.original, constraints, transform)
    if verdict.status == "proved":
        return Repair(_copy_of(job.original), verdict, "none")
    ways = {"weights": job.with_new_weights, "constrained": job.with_constrained_head}
    reasons = []
    for name, way in ways.items():
        if method in ("auto", name):
            try:
                with torch.inference_mode(False), torch.enable_grad():
                    return way()
            except _NoProof as reason:
                reasons.append(str(reason))
    raise InputError(f"The model cannot be repaired. {' '.join(reasons)}")


@dataclass(frozen=True)
class _Job:
    """The arguments of one repair."""

    original: nn.Module
    constraints: AnyConstraints
    domain: Domain
    data: Any
    budget: float
    seed: int
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None
    transform: Transform | None

    def with_new_weights(self) -> Repair:
        claims, model = Claims(self.constraints, self.domain), _copy_of(self.original)
        try:
            if claims.shapes:
                raise Unsupported(
                    f"they keep only directions, not that {claims.shapes[0].describe()}"
                )
            with _trainable(model), self._probe(model) as probe:
                SlopeBounds(probe).lowest()  # Before the lessons, which may take long.
                lessons = self._lessons(probe, _every_output)
                train_until_bounded(model, lessons, lambda: self._zero_paths(model))
        except Unsupported as error:
            raise _NoProof(f"New weights cannot be proved by bounds: {error}.") from error
        with _trainable(model, widen=False):  # Rounding to the model's own dtype may open a path.
            self._zero_paths(model)
        verdict = self.audit(model, self.constraints, self.transform)
        _require_proof(verdict, "With new weights")
        return Repair(model, verdict, "weights", *self._change(_every_output, model, _every_output))

    def with_constrained_head(self) -> Repair:
        module = _copy_of(self.original)
        with _trainable(module), self._probe(module) as probe:
            to_columns = OutputColumns(probe.claims.outputs, self.transform)
            lessons = self._lessons(probe, to_columns)
            try:
                model = teach_constrained(module, self.constraints, lessons, self.seed)
            except InputError as error:
                raise _NoProof(str(error)) from error
        verdict = self.audit(model.eval(), model.constraints, None)
        _require_proof(verdict, "As the backbone of a `Constrained`")
        return Repair(model, verdict, "constrained", *self._change(to_columns, model, as_columns))

    def audit(
        self, model: nn.Module, constraints: AnyConstraints, transform: Transform | None
    ) -> Audit:
        return audit(
            model,
            constraints,
            self.domain,
            data=self.data,
            budget=self.budget,
            seed=self.seed,
            transform=transform,
            args=self.args,
            kwargs=self.kwargs,
        )

    def _zero_paths(self, model: nn.Module) -> None:
        try:
            penalty = BoundPenalty(self.constraints, self.domain, transform=self.transform)
            penalty.project(model, *self.args, **(self.kwargs or {}))
        except InputError as error:
            raise _NoProof(str(error)) from error

    def _probe(self, model: nn.Module) -> Probe:
        claims = Claims(self.constraints, self.domain)
        further: dict[str, Any] = {"args": self.args, "kwargs": self.kwargs}
        return Probe(model, claims, batch=self.data, transform=self.transform, **further)

    def _rows(self, probe: Probe) -> tuple[Tensor, Tensor, Tensor]:
        """All rows, and the numbers of those that are taught and of those that are held out."""
        rows = self.domain.rows(self.data, "the data").detach().to(probe.like)
        used, held_out = split_rows(len(rows), self.seed)
        return rows, torch.from_numpy(used), torch.from_numpy(held_out)

    def _lessons(self, probe: Probe, to_columns: ToColumns) -> Lessons:
        rows, used, _ = self._rows(probe)
        return Lessons(probe, rows, used, to_columns, self.seed)

    def _change(
        self, of_original: ToColumns, repaired: nn.Module, of_repaired: ToColumns
    ) -> tuple[float, float]:
        with self._probe(self.original) as probe, torch.no_grad():
            rows, used, held_out = self._rows(probe)

            def outputs(model: nn.Module, to_columns: ToColumns, numbers: Tensor) -> Tensor:
                parts = []
                for chunk in numbers.split(_CHUNK):
                    args, kwargs = probe.arguments.at(chunk)
                    raw = model(probe.inputs(rows[chunk]), *args, **kwargs)
                    parts.append(to_columns(raw, len(chunk)).cpu().double())
                return torch.cat(parts)

            before = outputs(self.original, of_original, held_out)
            spread = used[:: max(1, len(used) // _ROWS_FOR_DEVIATION)]
            deviation = torch.cat([before, outputs(self.original, of_original, spread)]).std(0)
            with probing(repaired, probe.like.device.type):
                after = outputs(repaired, of_repaired, held_out)
        return measure_change(before.numpy(), after.numpy(), deviation.numpy())


def _require_proof(verdict: Audit, how: str) -> None:
    if verdict.status != "proved":
        raise _NoProof(f"{how}, the audit gives no proof. {verdict}")


def _every_output(raw: Any, rows: int) -> Tensor:
    """All floats that a module returns for each row, as (rows, outputs)."""
    tensors = [each for each in tensors_in(raw) if each.is_floating_point()]
    per_row = [each for each in tensors if each.shape[:1] == (rows,) or rows == 1]
    return torch.cat([each.reshape(rows, -1) for each in per_row], 1)


def _copy_of(model: nn.Module) -> nn.Module:
    try:
        with torch.inference_mode(False):
            return copy.deepcopy(model)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"repair works on a copy, and copy.deepcopy fails on this model ({error}). Remove "
            "what it cannot copy, such as an open file or a kept output."
        ) from error


@contextmanager
def _trainable(model: nn.Module, widen: bool = True) -> Iterator[None]:
    """Within the block every weight has a gradient, and with `widen` none is in half precision.

    A model is often frozen for serving, and a small step is lost in 16 bits.
    """
    floats = [each for each in (*model.parameters(), *model.buffers()) if each.is_floating_point()]
    before = [(each, each.requires_grad, each.dtype) for each in floats]
    for each in floats:
        if widen:
            each.data = each.data.to(torch.promote_types(each.dtype, torch.float32))
        each.requires_grad_(isinstance(each, nn.Parameter))
    try:
        yield
    finally:
        for each, required_grad, dtype in before:
            each.requires_grad_(required_grad).data = each.data.to(dtype)
