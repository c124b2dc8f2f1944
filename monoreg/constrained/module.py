"""Makes any module monotone by construction."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.constrained.basis import Basis
from monoreg.constrained.head import Head
from monoreg.constrained.placement import padded_keypoints, place_pieces
from monoreg.constrained.terms import CURVED, Term, free_terms, guarantee_of, terms_for
from monoreg.errors import InputError
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee
from monoreg.spec.layout import Layout

_SAMPLE_ROWS = 20_000


class Constrained(nn.Module):
    """A `backbone` of any kind steers a head that keeps `constraints` for all weights and inputs.

    The backbone gets the usual input, with each constrained feature replaced by a constant, and
    any further arguments. It returns (rows, width), from which come the biases and gates of a
    monotone network over the constrained features. The result is (rows, outputs). A backbone that
    returns (rows, k, width), as TabM does, gives (rows, k, outputs).

    Args:
        constraints: Directions, `convex`, `concave`, `valley` and `peak`. They hold for every
            output, or give `{output: Constraints}`.
        width: The size of the last axis of what the backbone returns.
        data: Training inputs. Keypoints go to their quantiles, and are evenly spaced without them.
        outputs: 1 by default, or as many as `constraints` names.
        hidden: The units in each of the head's two layers.
        keypoints: Of the piecewise linear encoding of each constrained feature.

    >>> import torch
    >>> from monoreg import Constraints, Domain
    >>> x = torch.rand(64, 3)
    >>> backbone = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.GELU())
    >>> model = Constrained(backbone, Constraints(increasing=[0]), Domain.from_data(x), width=16)
    >>> bool((model(x + torch.tensor([0.1, 0, 0])) >= model(x)).all())
    True
    """

    free_modules = ("backbone",)
    constants: Tensor
    selected: Tensor
    is_hidden: Tensor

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
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise InputError(f"backbone is a {type(backbone).__name__}. Give an nn.Module.")
        if not isinstance(domain, Domain):
            raise InputError(f"Expected a Domain, not {domain!r}. Use Domain.from_data(x).")
        self.constraints, self.domain = constraints, domain
        self.width = check_integer("width", width)
        check_integer("hidden", hidden, 2)
        check_integer("keypoints", keypoints, 2)
        groups = _groups(constraints, domain, outputs)
        self.columns = tuple(sorted({term.column for terms, _ in groups for term in terms}))
        if not self.columns:
            raise InputError("No feature is constrained. Name one, or use the backbone alone.")
        self.layout = domain.layout or Layout([(None, [len(domain)], torch.float32)])
        # For each tensor that has constrained features, their range in `columns`.
        self.spans = [
            (position, *np.searchsorted(self.columns, [entry.start, entry.stop]).tolist())
            for position, entry in enumerate(self.layout.entries)
            if any(entry.start <= column < entry.stop for column in self.columns)
        ]
        for name, index in self._indices().items():
            self.register_buffer(name, index, persistent=False)
        sample = _sample(domain, data, self.columns)
        constants = torch.zeros(len(domain))
        medians = np.quantile(sample, 0.5, axis=0, method="lower")
        constants[list(self.columns)] = torch.tensor(medians).to(constants)
        self.register_buffer("constants", constants)
        heads = [Head(self._basis(terms, sample, keypoints), hidden, n) for terms, n in groups]
        self.heads: Any = nn.ModuleList(heads)
        self.steer = nn.Linear(width, sum(head.steering_width for head in heads))
        with torch.no_grad():
            self.steer.weight.mul_(0.5)
            self.steer.bias.uniform_(-0.5, 0.5)
        weights = (each for each in backbone.parameters() if each.is_floating_point())
        if (like := next(weights, None)) is not None and not like.is_meta:
            self.to(like.device, torch.float64 if like.dtype == torch.float64 else None)
        self.backbone = backbone  # Last, so that it stays on the devices that it is on.

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        features, rest = self._separate(x)
        steering = self.backbone(rest, *args, **kwargs)
        self._check_steering(steering, features.shape[1])
        device, dtype = features.device.type, self.steer.weight.dtype
        # In half precision the output would rise in coarse steps.
        autocast = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if autocast else nullcontext():
            if steering.ndim == 2:
                return self._evaluate(features, steering.to(dtype))
            rows = steering.to(dtype).flatten(0, -2)
            features = features.repeat_interleave(steering.shape[1:-1].numel(), 1)
            return self._evaluate(features, rows).unflatten(0, steering.shape[:-1])

    def guarantee(self) -> Guarantee:
        """What the audit may rely on, without looking inside the backbone."""
        indices, terms = self._indices(), []
        sound = all(torch.equal(self.get_buffer(name).cpu(), indices[name]) for name in indices)
        for head in self.heads:
            own = head.basis.terms if sound and head.keeps_shapes() else ()
            terms += [[t._replace(column=self.columns[t.column]) for t in own]] * head.outputs
        return guarantee_of(terms, self.domain)

    def extra_repr(self) -> str:
        return repr(self.constraints)

    def _separate(self, x: Any) -> tuple[Tensor, Any]:
        """The constrained features (columns, rows), and the input without them."""
        if isinstance(x, Tensor) and self._is_usual_table(x):
            return x.T.index_select(0, self.selected), self.constants.where(self.is_hidden, x)
        if not isinstance(x, Tensor | Mapping):
            raise InputError(f"Expected the batch as {self.layout}, not {type(x).__name__}.")
        tensors, parts = self.layout.tensors(x), []
        rest = dict(x) if isinstance(x, Mapping) else {}
        for position, first, last in self.spans:
            entry, tensor = self.layout.entries[position], tensors[position]
            if not tensor.is_floating_point():
                tensor = tensor.to(self.constants.dtype)
            flat = tensor.reshape(tensor.shape[0], entry.stop - entry.start)
            parts.append(flat.T.index_select(0, self.selected[first:last]))
            part = slice(entry.start, entry.stop)
            flat = torch.where(self.is_hidden[part], self.constants[part].to(flat.dtype), flat)
            rest[entry.key] = flat.reshape(tensor.shape)
        features = parts[0] if len(parts) == 1 else torch.cat(parts)
        return features, rest if self.layout.is_dict else rest[None]

    def _is_usual_table(self, x: Tensor) -> bool:
        """Such an input needs no reshaping, whose cost shows in a small model's step."""
        like = self.constants
        return self.domain.layout is None and x.shape[1:] == like.shape and x.dtype == like.dtype

    def _evaluate(self, features: Tensor, steering: Tensor) -> Tensor:
        dtype, steer, heads = steering.dtype, self.steer, self.heads
        steered = torch.addmm(steer.bias[:, None], steer.weight, steering.T)
        if len(heads) == 1:
            (head,) = heads
            return head(head.basis(features).to(dtype), steered).T
        pairs = zip(heads, steered.chunk(len(heads)), strict=True)
        return torch.cat([head(head.basis(features).to(dtype), part) for head, part in pairs]).T

    def _check_steering(self, steering: Any, rows: int) -> None:
        if not isinstance(steering, Tensor):
            raise InputError(
                f"The backbone returned a {type(steering).__name__}. Make it return one tensor "
                f"of shape (rows, {self.width})."
            )
        if steering.ndim < 2 or steering.shape[0] != rows or steering.shape[-1] != self.width:
            fits = steering.ndim >= 2 and steering.shape[0] == rows
            raise InputError(
                f"The backbone returned shape {tuple(steering.shape)}, but width={self.width} "
                f"asks for ({rows}, {self.width}). "
                + (f"Give width={steering.shape[-1]}." if fits else "Return a vector for each row.")
            )

    def _indices(self) -> dict[str, Tensor]:
        columns = torch.tensor(self.columns)
        is_hidden = torch.zeros(len(self.domain), dtype=torch.bool).index_fill(0, columns, True)
        starts = torch.tensor([self.layout.entry(column).start for column in self.columns])
        return {"selected": columns - starts, "is_hidden": is_hidden}

    def _basis(self, terms: list[Term], sample: np.ndarray, keypoints: int) -> Basis:
        """Its sizes do not depend on the data, so a state dict fits a model built without any."""
        terms = [*terms, *free_terms(sorted(set(self.columns) - {term.column for term in terms}))]
        positions = {column: position for position, column in enumerate(self.columns)}
        placed = []
        for term in terms:
            points = padded_keypoints(sample[:, positions[term.column]], keypoints)
            placed.append(points)
        terms = [term._replace(column=positions[term.column]) for term in terms]
        basis = Basis(terms, [keypoints - 1] * len(terms))
        place_pieces(basis, placed, sample)
        return basis


def _groups(constraints: Any, domain: Domain, outputs: int | None) -> list[tuple[list[Term], int]]:
    """The terms of each head, and its number of outputs."""
    if not isinstance(constraints, Mapping):
        terms = terms_for(
            Constraints.combine(constraints), domain, keeps=CURVED, model="Constrained"
        )
        return [(terms, 1 if outputs is None else check_integer("outputs", outputs))]
    named = [check_integer("An output in constraints", output, 0) for output in constraints]
    least = max(named, default=0) + 1
    count = least if outputs is None else check_integer("outputs", outputs, least)
    each = (Constraints.combine(constraints.get(k, Constraints())) for k in range(count))
    return [(terms_for(one, domain, keeps=CURVED, model="Constrained"), 1) for one in each]


def _sample(domain: Domain, data: Any, columns: tuple[int, ...]) -> np.ndarray:
    """Rows of the constrained columns, inside the domain: of `data`, or else evenly spaced."""
    low, high = domain.low[list(columns)], domain.high[list(columns)]
    if data is None:
        values = torch.lerp(low, high, torch.linspace(0, 1, 241, dtype=low.dtype)[:, None])
    else:
        rows = domain.rows(data, "the data").detach()
        values = rows[:: -(-len(rows) // _SAMPLE_ROWS), list(columns)].to(low)
        values = torch.cat([values.clamp(low, high), low[None], high[None]])
    for position, column in enumerate(columns):
        values[:, position] = domain.nearest(column, values[:, position])
    return values.numpy()
