"""How many mixup-trained ReLU nets the audit decides, and how quickly.

python scripts/benchmarks/bench_audit.py --inputs 13 --width 16
python scripts/benchmarks/bench_audit.py --inputs 5 --width 64

With `--lirpa PYTHON`, an interpreter that has auto_LiRPA, it compares bounds on the output instead.
"""

import argparse
import json
import subprocess
import time
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, audit
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.values import value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.tracing.capture import capture
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

CONSTRAINTS = Constraints(increasing=[0, 1])
LIRPA = """
import json, sys, torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
for weights, low, high in json.load(sys.stdin):
    layers, (low, high) = [], map(torch.tensor, (low, high))
    for weight, bias in zip(weights[::2], weights[1::2]):
        layers += [torch.nn.Linear(len(weight[0]), len(bias)), torch.nn.ReLU()]
        layers[-2].load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    x = BoundedTensor(low, PerturbationLpNorm(norm=float("inf"), x_L=low, x_U=high))
    model = BoundedModule(torch.nn.Sequential(*layers[:-1]), low)
    lower, upper = model.compute_bounds(x=(x,), method="CROWN")
    print(json.dumps((upper - lower)[:, 0].tolist()))
"""


def trained(inputs: int, width: int, dip: float, seed: int, folder: Path) -> nn.Module:
    """The target falls along the first feature in places if `dip` is above about 0.25."""
    torch.manual_seed(seed)
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    net = nn.Sequential(*hidden, nn.Linear(width, 1))
    path = folder / f"{inputs}-{width}-{dip}-{seed}.pt"
    if path.exists():
        net.load_state_dict(torch.load(path))
        return net
    x, tilt = 2 * torch.rand(2000, inputs) - 1, torch.randn(inputs) / inputs**0.5
    y = x[:, :2].sum(1) + 0.5 * torch.tanh(2 * x @ tilt) + 0.25 * x[:, 0] * x[:, -1]
    y = (y + dip * torch.sin(4 * x[:, 0]) + 0.1 * torch.randn(len(x)))[:, None]
    penalty = GradientPenalty(CONSTRAINTS, MixupSampler(box(inputs)))
    optimizer = torch.optim.Adam(net.parameters(), 5e-3)
    for rows in torch.randint(len(x), (600, 256)):
        optimizer.zero_grad()
        ((net(x[rows]) - y[rows]).square().mean() + 1e4 * penalty(net, x[rows])).backward()
        optimizer.step()
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(net.state_dict(), path)
    return net


def box(inputs: int) -> Domain:
    return Domain([-1] * inputs, [1] * inputs)


@torch.no_grad()
def compare_bounds(nets: list[nn.Module], inputs: int, python: str) -> None:
    """The width of our bounds on the output over CROWN's, on 64 random boxes of each size."""
    sides, jobs, ours = torch.tensor([2, 0.5, 0.125]).repeat_interleave(64)[:, None], [], []
    for net in nets:
        low = (torch.rand(len(sides), inputs) * (2 - sides) - 1).double()
        with Probe(net, Claims(CONSTRAINTS, box(inputs))) as probe:
            graph, boxes = capture(probe, low.float()), Interval(low, low + sides)
        both = value_bounds(graph, boxes, SLACK), linear_bounds(graph, boxes)[0]
        ours.append(
            torch.cat([each[graph.scores].high - each[graph.scores].low for each in both], 1)
        )
        jobs.append(
            [[weight.tolist() for weight in net.parameters()], *(s.tolist() for s in boxes)]
        )
    lines = subprocess.check_output([python, "-c", LIRPA], input=json.dumps(jobs), text=True)
    theirs = torch.tensor([json.loads(line) for line in lines.splitlines() if line[:1] == "["])
    ratios = (torch.stack(ours) / theirs[..., None]).log().unflatten(1, (3, -1)).mean((0, 2)).exp()
    for side, (intervals, linear) in zip(sides[::64, 0].tolist(), ratios.tolist(), strict=True):
        print(f"side {side}: intervals {intervals:.2f}, linear bounds {linear:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=13)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--dip", type=float, default=0.0)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--folder", type=Path, default=Path("outputs/bench_audit"))
    parser.add_argument("--lirpa")
    options, counts = parser.parse_args(), Counter[str]()
    nets = [
        trained(options.inputs, options.width, options.dip, s, options.folder)
        for s in options.seeds
    ]
    if options.lirpa:
        return compare_bounds(nets, options.inputs, options.lirpa)
    for seed, net in zip(options.seeds, nets, strict=True):
        started = time.process_time()
        verdict = audit(net, CONSTRAINTS, box(options.inputs), budget=options.budget)
        seconds = time.process_time() - started
        print(
            f"seed {seed}: {verdict.status} by {verdict.method}, {seconds:.1f} s of CPU; ", end=""
        )
        print("; ".join(verdict.tried[1:] + verdict.obstacles[1:]), flush=True)
        counts[verdict.status] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()
