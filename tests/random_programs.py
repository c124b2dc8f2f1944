"""Seeded random programs of the operations that the provers follow, checked against a dense grid.

python tests/random_programs.py 0 2000
python tests/random_programs.py 0 100 --exported
"""

import random
import sys
import time
from collections import Counter

import torch
from torch import nn
from torch.nn import functional as F

from monoreg import Constraints, Domain
from monoreg.checks.provers.base import Problem
from monoreg.checks.provers.bounds import by_bounds
from monoreg.checks.provers.outputs import by_values
from monoreg.checks.provers.shapes import by_curvature
from monoreg.checks.provers.solver import by_solver
from monoreg.checks.provers.structure import by_structure
from monoreg.checks.search.monotone import Search
from monoreg.graph.tracing.capture import capture_for_proof
from monoreg.graph.tracing.tracer import Unsupported
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims


def positive(h):
    return h.exp().clamp(0.1, 9)


def line(h):
    return h[:, None]


def square(h):
    return h.view(-1, 1, 2, 2)


def cube(h):
    return h.view(-1, 1, 1, 2, 2)


def four(h):
    return h.flatten(1)[:, :, None].expand(-1, -1, 4).flatten(1, 2)[:, :: h.flatten(1).shape[1]]


def assigned(h, w, free):
    result = torch.ones_like(h)
    result[:, 1:] = h[:, :3]
    result[:, 2] = w[0, 0]
    return result


def assigned_in_place(h, w, free):
    result = h * 1
    first = result[:, :2]
    result[:, 0] += h[:, 1]
    result[:, 1:].mul_(w[0, 0])[:, 2].clamp_(max=0.8)
    result.narrow(1, 2, 1).copy_(first[:, 1:])
    result /= 2
    return torch.cat([first, result[:, 2:]], 1)


def filled_by_columns(h, w, free):
    result = torch.empty(len(h), 4, dtype=h.dtype)
    for column in range(4):
        result[:, column] = h[:, 3 - column] * w[0, column]
    return result


def accumulated(h, w, free):
    total = torch.zeros(h.shape[0], 4, dtype=h.dtype, device=h.device)
    total += h
    total[:, 1:] += torch.cat([h.new_ones(h.size(0), 1), h[:, :2]], axis=1)
    return total + w[:1].expand(h.shape[0], -1) + w[1].repeat(len(h), 1)


def masked(h, w, free):
    result = h.clone()
    result[(free[:, :1] > 0.1).expand_as(h)] = 0.5
    return result


def ids(free):
    return free[:, 1].long()


# Each maps (rows, 4) units to (rows, 4), given positive (4, 4) weights and the two free columns.
# Where the units lie in [0.2, 1], none of its outputs falls as the first unit rises.
PIECEWISE_LINEAR = {
    "linear": lambda h, w, free: F.linear(h, w, w[0]),
    "linear along a middle axis": lambda h, w, free: four(F.linear(square(h), w[:2, :2])),
    "matmul": lambda h, w, free: h @ w,
    "batch_norm": lambda h, w, free: F.batch_norm(h, w[0], w[1], w[2], w[3]),
    "dropout": lambda h, w, free: F.dropout(h, training=False),
    "conv1d": lambda h, w, free: four(F.conv1d(line(h), w[:2, None, :3], w[0, :2], 2, 1)),
    "conv1d same": lambda h, w, free: four(F.conv1d(line(h), w[:1, None, :2], None, 1, "same", 2)),
    "conv1d groups": lambda h, w, free: four(F.conv1d(h.view(-1, 2, 2), w[:, None, :2], groups=2)),
    "conv2d": lambda h, w, free: four(F.conv2d(square(h), w[None, None, :3, :3], padding=1)),
    "conv3d": lambda h, w, free: four(F.conv3d(cube(h), w.view(4, 1, 1, 2, 2))),
    "avg_pool1d": lambda h, w, free: four(F.avg_pool1d(line(h), 3, 1, 1, False, False)),
    "avg_pool2d": lambda h, w, free: four(F.avg_pool2d(square(h), 2, padding=1)),
    "avg_pool3d": lambda h, w, free: four(F.avg_pool3d(cube(h), (1, 1, 2))),
    "max_pool1d": lambda h, w, free: four(F.max_pool1d(line(h), 3, 1, 1)),
    "max_pool2d": lambda h, w, free: four(F.max_pool2d(square(h), (2, 1))),
    "max_pool3d": lambda h, w, free: four(F.max_pool3d(cube(h), (1, 2, 2))),
    "adaptive_avg_pool": lambda h, w, free: four(F.adaptive_avg_pool1d(line(h), 3)),
    "adaptive_max_pool": lambda h, w, free: four(F.adaptive_max_pool2d(square(h), (1, 2))),
    "relu": lambda h, w, free: F.relu(h),
    "relu in place": lambda h, w, free: (h - 0.3).relu_(),
    "relu6": lambda h, w, free: F.relu6(4 * h),
    "leaky_relu": lambda h, w, free: F.leaky_relu(h, -0.3),
    "prelu": lambda h, w, free: F.prelu(h, 2 * w[0]),
    "hardtanh": lambda h, w, free: F.hardtanh(h, -0.5, 0.7),
    "hardsigmoid": lambda h, w, free: F.hardsigmoid(3 * h),
    "abs": lambda h, w, free: h.abs(),
    "clamp": lambda h, w, free: h.clamp(-w[0], w[1]),
    "arithmetic": lambda h, w, free: 1 - (w[0] - 2 * h) / w[1].add(1) + h,
    "sum": lambda h, w, free: four(square(h).sum(2)),
    "mean": lambda h, w, free: h.mean(1, keepdim=True) + h,
    "cumsum": lambda h, w, free: four(square(h).cumsum(2)),
    "max": lambda h, w, free: four(square(h).max(3).values),
    "min": lambda h, w, free: four(square(h).min(2)[0]),
    "maximum": lambda h, w, free: torch.maximum(h, h @ w),
    "minimum": lambda h, w, free: torch.minimum(h, h @ w),
    "rearranging": lambda h, w, free: four(square(h).permute(0, 3, 1, 2).transpose(1, 2).flip(3)),
    "split": lambda h, w, free: torch.cat([*h.split([1, 3], 1)[::-1]], 1)[:, [2, 0, 3, 1]],
    "assignment": assigned,
    "assignment in place": assigned_in_place,
    "filling an empty tensor": filled_by_columns,
    "tensors sized by the batch": accumulated,
    "axis and keepdims": lambda h, w, free: h + torch.sum(input=h, axis=1, keepdims=True),
    "cpu": lambda h, w, free: h.cpu().to("cpu", non_blocking=True),
    "einsum": lambda h, w, free: torch.einsum("ni,ij,j->nj", h, w, w[0]),
    "einsum, implicit": lambda h, w, free: four(torch.einsum("...i,ji", square(h), w[:2, :2])),
    "repeat": lambda h, w, free: h[:, :2].repeat(1, 2) + h[:, 2:].repeat_interleave(2, dim=1),
    "expand_as": lambda h, w, free: (
        h[:, :1].expand_as(h) + w[0].expand_as(h) + square(h).view_as(h)
    ),
    "narrow": lambda h, w, free: four(h.narrow(1, 0, 3)) + h.select(1, 3)[:, None],
    "stack": lambda h, w, free: four(torch.stack(h.chunk(2, 1), 2)),
    "pad": lambda h, w, free: F.pad(h[:, :2], (1, 1), value=0.5),
    "reflection": lambda h, w, free: four(F.pad(line(h[:, :2]), (1, 1), "reflect")),
    "embedding": lambda h, w, free: h + F.embedding(ids(free), 4 * w - 2),
    "free shift": lambda h, w, free: h + torch.sin(9 * free[:, :1]),
}
ACTIVATIONS = (
    *(F.elu, F.celu, F.selu, F.gelu, F.silu, F.mish, F.softsign, F.logsigmoid, F.hardswish),
    *(torch.tanh, torch.sigmoid, torch.erf, torch.atan, torch.asinh, torch.square),
    *(torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign),
)
OPERATIONS = {
    **PIECEWISE_LINEAR,
    **{f.__name__: lambda h, w, free, f=f: f(2 * h) for f in ACTIVATIONS},
    "elu, alpha -1": lambda h, w, free: F.elu(h, -1.0),
    "elu, alpha 2": lambda h, w, free: F.elu(h, 2.0),
    "celu, alpha -1": lambda h, w, free: F.celu(h.clamp(min=-2), -1.0),
    "gelu, tanh": lambda h, w, free: F.gelu(h, approximate="tanh"),
    "softplus": lambda h, w, free: F.softplus(h, 2),
    "softplus with a jump": lambda h, w, free: F.softplus(h, 1, 1.5),
    "exp": lambda h, w, free: h.tanh().exp() + h.atan().expm1(),
    "log": lambda h, w, free: positive(h).log() + positive(h).log1p(),
    "log10": lambda h, w, free: positive(h).log10() + torch.log2(positive(h)),
    "power of a number": lambda h, w, free: 2 ** h.tanh() - torch.pow(w[0] / 2, h.tanh()),
    "einsum of two": lambda h, w, free: torch.einsum("ni,nj,ij->ni", h, h @ w, w),
    "assignment by a mask": masked,
    "sqrt": lambda h, w, free: positive(h).sqrt() - positive(h).rsqrt(),
    "pow": lambda h, w, free: h.tanh() ** 3 + positive(h) ** 0.7,
    "product": lambda h, w, free: h * (h @ w),
    "division": lambda h, w, free: h / positive(free[:, :1]) - 1 / positive(h),
    "sort": lambda h, w, free: h.sort(1).values,
    "sort descending": lambda h, w, free: four(square(h).sort(2, descending=True)[0]),
    "topk": lambda h, w, free: four(h.topk(3, largest=False).values),
    "median": lambda h, w, free: four(h.median(1).values[:, None]) + h,
    "bmm": lambda h, w, free: four(square(h) @ square(h @ w)),
    "logsumexp": lambda h, w, free: four((3 * square(h)).logsumexp(3)),
    "logaddexp": lambda h, w, free: torch.logaddexp(h, h @ w),
    "softmax": lambda h, w, free: four(h.softmax(1)[:, :1]),
    "log_softmax": lambda h, w, free: four(F.log_softmax(square(h), dim=2)[:, :, :1]),
    "comparison": lambda h, w, free: (h > 0.5).double() - (h <= 0.3) * w[0] + h,
    "bucketize": lambda h, w, free: torch.bucketize(h.contiguous(), w[0].sort().values) * w[1],
    "embedding of buckets": lambda h, w, free: F.embedding(
        torch.bucketize(h[:, 0].contiguous(), w[0, :3].sort().values), w.cumsum(0)
    ),
    "embedding as a gate": lambda h, w, free: h * F.embedding(ids(free), w),
    "where": lambda h, w, free: torch.where(free[:, :1] > 0.1, h, h @ w),
    "masked_fill": lambda h, w, free: h.masked_fill(w[0] > w[0, 0], 0.5),
    "free gate": lambda h, w, free: h * F.softplus(F.layer_norm(free @ w[:2], [4])),
    "free softmax": lambda h, w, free: h * torch.einsum("ni,ij->nj", free, w[:2]).softmax(1),
    "free table": lambda h, w, free: h * w[ids(free)],
}
# `torch.export` takes `len(x)` for a constant.
FIXED_BY_EXPORT = {"filling an empty tensor", "tensors sized by the batch"}
DOMAIN = Domain([-1, -1, 0], [1, 1, 2], discrete={2: [0, 1, 2]})
PROVERS = {
    "structure": by_structure,
    "bounds": lambda problem, open: by_bounds(problem, open, 3e5),
    "curvature": by_curvature,
    "values": lambda problem, open: by_values(problem, open, 3e5),
    "solver": lambda problem, open: by_solver(problem, open, 0.05),
}


class Program(nn.Module):
    """A few operations, each after a linear layer, plus a polynomial in the first two features."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.choose = choose = random.Random(seed)
        table = list(PIECEWISE_LINEAR if choose.random() < 0.3 else OPERATIONS)
        self.names = [list(OPERATIONS)[seed % len(OPERATIONS)]]
        self.names += choose.choices(table, k=choose.randrange(3))
        choose.shuffle(self.names)
        widths = [3, *[4] * len(self.names), 1]
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.w = nn.Parameter(torch.rand(len(self.names), 4, 4) + 0.05)
        signs = choose.choice(["any", "any", "positive", "nearly positive"])
        for layer in self.layers:
            layer.weight.data *= 2
            if signs != "any":
                layer.weight.data.abs_().sub_(0.1 * (signs != "positive"))
        self.sign, self.slope = choose.choice([1, -1]), 0.0
        self.double().eval()

    def forward(self, x):
        h = self.layers[0](x)
        for name, w, layer in zip(self.names, self.w, self.layers[1:], strict=True):
            h = layer(OPERATIONS[name](h, w, x[:, 1:]))
        return self.sign * (h + self.slope * x[:, :1] if self.slope else h)


def on_grid(model):
    """(first feature, second feature, level). The step is 1 / 100 along the first, 1 / 20 next."""
    axes = (torch.linspace(-1, 1, size, dtype=torch.float64) for size in (201, 41))
    return model(torch.cartesian_prod(*axes, torch.arange(3.0).double())).view(201, 41, 3)


def constraint_for(model):
    """Constraints that hold or fail narrowly, and the violation of them on the grid."""
    choose, sign = model.choose, model.sign
    kinds = ["direction"] * 6 + ["where", "slopes", "convex", "valley", "bounds"]
    if not any(name.startswith("free") for name in model.names):  # These read the second feature.
        kinds += ["dominates", "complements"]
    kind = choose.choice(kinds)
    part = (slice(50, 151), slice(20, None)) if kind == "where" else ()
    least = float(100 * (sign * on_grid(model)[part]).diff(dim=0).min())
    if kind in ("direction", "where", "dominates") and least < 0:
        model.slope = -least * choose.choice([0.9, 0.99, 1.02, 1.2, 2]) + (kind == "dominates")
    y = sign * on_grid(model)
    rises, named = y[part].diff(dim=0), "increasing" if sign > 0 else "decreasing"
    if kind == "direction":
        return Constraints(**{named: [0]}), -rises.min()
    if kind == "where":
        return Constraints(**{named: [0]}, where={0: (-0.5, 0.5), 1: (0, None)}), -rises.min()
    if kind == "bounds":
        y = sign * y
        spare = float(y.max() - y.min() + 0.01) * choose.choice([-0.01, 0.02, 0.3])
        low = float(y.min()) - spare
        high = max(float(y.max()) + spare, low)
        return Constraints(bounds=(low, high + 1e-9)), max(low - y.min(), y.max() - high)
    if kind == "slopes":
        slopes = 100 * sign * rises
        spare = float(slopes.max() - slopes.min() + 0.01) * choose.choice([-0.01, 0.02, 0.3])
        low, high = (
            float(slopes.min()) - spare,
            max(float(slopes.max()) + spare, float(slopes.min()) - spare),
        )
        return Constraints(slopes={0: (low, high)}), max(
            low - slopes.min(), slopes.max() - high
        ) / 100
    if kind == "dominates":
        gaps = torch.cat(
            [rises.flatten(), y.diff(dim=1).flatten(), (y[5:, :-1] - y[:-5, 1:]).flatten()]
        )
        return Constraints(**{named: [0, 1]}, dominates=[(0, 1)]), -gaps.min()
    if kind == "complements":
        return Constraints(complements=[(0, 1)]), -(sign * rises).diff(dim=1).min()
    if kind == "convex":
        return Constraints(**{"convex" if sign > 0 else "concave": [0]}), -rises.diff(dim=0).min()
    ridge = y - torch.maximum(y.cummin(0).values, y.flip(0).cummin(0).values.flip(0))
    return Constraints(**{"valley" if sign > 0 else "peak": [0]}), ridge.max()


def is_violation(model, claims, found):
    """Whether the rows of a counterexample lie in the domain and show what it says."""
    rows = torch.as_tensor(found.rows)
    y, step, shape = model(rows)[:, 0], rows.diff(dim=0), found.shape
    if shape.kind == "bounds":
        return DOMAIN.contains(rows).all() and not shape.bounds[0] <= y <= shape.bounds[1]
    column, sides = shape.features[0], dict(shape.where)
    if not (DOMAIN.within(sides).contains(rows).all() and not step[:, 2].any()):
        return False
    if shape.kind == "complements":
        return y[3] - y[2] < y[1] - y[0] and step[0, 0] > 0 and step[1, 1] > 0
    if shape.kind == "dominates":
        slopes = (y[1:] - y[0]) / (rows[1:] - rows[0]).abs().amax(1)
        return slopes[0] < slopes[1]
    slopes, (low, high) = y.diff() / step[:, column], shape.bounds
    alone = (step[:, column] > 0).all() and not step[:, 1 - column].any()
    return (
        alone
        and {
            "increasing": slopes[0] < 0,
            "decreasing": slopes[0] > 0,
            "slopes": shape.kind == "slopes" and not low <= slopes[0] <= high,
            "convex": slopes[0] > slopes[-1],
            "concave": slopes[0] < slopes[-1],
            "valley": slopes[0] > 0 > slopes[-1],
            "peak": slopes[0] < 0 < slopes[-1],
        }[shape.kind]
    )


def exported_module(model, x):
    """The model as a module from `torch.export`, for any batch size."""
    return torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()


@torch.no_grad()
def check(seed, exported=False):
    """What became of one program. Each prover runs by itself, so none covers up for another."""
    model = Program(seed)
    constraints, violation = constraint_for(model)
    if exported and not set(model.names) & FIXED_BY_EXPORT:
        model = exported_module(model, DOMAIN.uniform(5).double())
    claims, holds = Claims(constraints, DOMAIN), bool(violation <= 1e-11)
    open, outcomes = torch.ones(len(claims.every), dtype=torch.bool), set()
    with Probe(model, claims) as probe:
        searches = [Search(probe, None, seed, None, time.monotonic() + 10) for _ in PROVERS]
        try:
            graph, proved = capture_for_proof(probe, searches[0].sample), ~open
        except Unsupported as error:
            return {f"not traced: {error}"}
        for (name, prover), search in zip(PROVERS.items(), searches, strict=True):
            if (attempt := prover(Problem(graph, search, 10), open)) and attempt.proved.any():
                proved = proved | attempt.proved
                outcomes.add(f"{name} proved some of it")
        searches[0].coarse()
        if seed % 20 == 0:
            searches[0].round(0)
    found = [each for search in searches for each in search.counterexamples]
    if not all(is_violation(model, claims, each) for each in found):
        outcomes.add("FALSE COUNTEREXAMPLE")
    if proved.all() and (found or not holds):
        outcomes.add("FALSE PROOF")
    status = "refuted" if found else "proved" if proved.all() else "unknown"
    return {*outcomes, f"{'holds' if holds else 'fails'} on the grid, {status}"}


def tally(seeds, exported=False):
    """How often each outcome came, and the seeds of the false ones."""
    outcomes = {seed: check(seed, exported) for seed in seeds}
    false = [seed for seed, each in outcomes.items() if any("FALSE" in text for text in each)]
    return Counter(text for each in outcomes.values() for text in each), false


if __name__ == "__main__":
    counts, false_seeds = tally(range(*map(int, sys.argv[1:3])), "--exported" in sys.argv)
    for outcome, count in sorted(counts.items()):
        print(f"{count:5} {outcome}")
    sys.exit(f"False verdicts at the seeds {false_seeds}." if false_seeds else 0)
