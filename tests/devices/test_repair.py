"""Both repairs of a module on a simulated accelerator."""

import pytest
import torch
from awkward import mlp
from torch import nn

from monoreg import Constraints, Domain, repair
from monoreg.repairing import backbones, nets, teaching


@pytest.mark.slow
@pytest.mark.parametrize("method", ["weights", "constrained"])
def test_a_module_is_repaired_on_its_device(accelerator, method, monkeypatch):
    monkeypatch.setattr(nets, "_STEPS", 3)
    monkeypatch.setattr(backbones, "_STEPS", 3)
    monkeypatch.setattr(teaching, "_FEWEST_POINTS", 256)
    net, x = mlp(nn.Tanh()).to(accelerator.device), torch.rand(40, 4, device=accelerator.device)
    both_ways = Constraints(increasing=[0, 1], decreasing=[2, 3])
    result = repair(net, both_ways, Domain.from_data(x), data=x, method=method)
    assert (result.method, result.audit.status) == (method, "proved")
    assert result.model(x).device == accelerator.device
