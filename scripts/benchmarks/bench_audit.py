"""How many mixup-trained ReLU nets the audit decides, and how quickly.

python scripts/benchmarks/bench_audit.py --inputs 13 --width 16
python scripts/benchmarks/bench_audit.py --inputs 5 --width 64
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, audit

CONSTRAINTS = Constraints(increasing=[0, 1])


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=13)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--dip", type=float, default=0.0)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--folder", type=Path, default=Path("outputs/bench_audit"))
    options, counts = parser.parse_args(), Counter[str]()
    for seed in options.seeds:
        net = trained(options.inputs, options.width, options.dip, seed, options.folder)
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
