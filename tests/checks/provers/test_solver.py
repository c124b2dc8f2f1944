"""The solver decides small ReLU nets exactly."""

import pytest
import torch
from awkward import Custom
from torch import nn

from monoreg import Constraints, Domain, audit
from monoreg.checks.modules import decision
from monoreg.checks.search.monotone import Search

RISING = Constraints([0])


@pytest.fixture(autouse=True)
def solver_alone(monkeypatch):
    monkeypatch.setattr(decision, "QUICK", [])
    monkeypatch.setattr(decision, "SLOW", decision.SLOW[1:2])
    for method in ("coarse", "round"):
        monkeypatch.setattr(Search, method, lambda *_: None)


def box(inputs):
    return Domain([-1] * inputs, [1] * inputs)


@pytest.mark.parametrize("seed", range(4))
def test_a_net_is_proved_just_above_its_least_slope_and_refuted_just_below(seed):
    torch.manual_seed(seed)
    net = nn.Sequential(
        nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 5), nn.LeakyReLU(0.1), nn.Linear(5, 1)
    )
    x = (2 * torch.rand(100_000, 2) - 1).double().requires_grad_()
    least = float(torch.autograd.grad(net.double()(x).sum(), x)[0][:, 0].min())
    for gap, status in ((1e-3, "proved"), (-1e-3, "refuted")):
        slope = gap - least
        model = Custom(lambda m, x, slope=slope: (m.net(x) + slope * x[:, :1]).sigmoid(), net=net)
        verdict = audit(model, RISING, box(2))
        assert verdict.status == status and (gap < 0 or verdict.method == "solver")


def test_a_flat_region_does_not_stop_a_proof():
    model = Custom(lambda m, x: (2 * x[:, 0] - (x[:, 0] + x[:, 1]).relu()).relu())
    assert audit(model, RISING, box(2)).status == "proved"


def test_a_fall_in_one_corner_of_twelve_dimensions_is_found():
    model = Custom(lambda m, x: x[:, 0] - 2 * (x.sum(1) - 11.9).relu())
    verdict = audit(model, RISING, box(12))
    assert verdict.status == "refuted"
    assert verdict.counterexamples[0].drop == pytest.approx(0.1, rel=1e-3)


def test_a_fall_within_the_tolerance_is_neither_proved_nor_refuted():
    model = Custom(lambda m, x: x[:, 0] - 2 * (x.sum(1) - 1.9).relu())
    verdict = audit(model, RISING, box(2), tolerance=0.5)
    assert verdict.status == "unknown" and "beyond the tolerance" in str(verdict)


def test_values_between_evenly_spaced_levels_are_left_out():
    model = Custom(lambda m, x: x[:, 0] - 2 * (x[:, 0] - 0.5 - 9 * (x[:, 1] - 0.5).abs()).relu())
    assert audit(model, RISING, Domain([0, 0], [1, 1], discrete={1: [0, 1]})).status == "proved"
    assert audit(model, RISING, Domain([0, 0], [1, 1])).status == "refuted"


@pytest.mark.parametrize("width", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("depth", [2.0, 1e6])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_narrow_notch_is_never_proved_at_any_scale(width, depth, unit):
    def forward(m, x):
        h = x[:, 0] + 0.3 * x[:, 1]
        return unit * (x[:, 0] - depth * ((h - 0.1).relu() - (h - 0.1 - width).relu()))

    model = Custom(forward, unused=nn.Linear(1, 1)).double()
    assert audit(model, RISING, box(2)).status != "proved"
