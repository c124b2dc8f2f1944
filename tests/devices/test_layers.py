"""Constrained layers, and `Constrained`, on a simulated accelerator."""

import copy

import pytest
import torch
from awkward import mlp
from torch import nn

from monoreg import Constrained, Constraints, Domain
from monoreg.layers import (
    Calibrator,
    CategoricalCalibrator,
    Lattice,
    LinearEmbedding,
    plain_torch,
)
from monoreg.layers.kronecker import KroneckerLattice

DIRECTIONS = [1, -1, 0, 1]
KEYPOINTS = [[0, 0.1, 0.7, 1], [0.2, 0.9], [0, 0.4, 1], [0, 0.5, 1]]
CONSTRAINTS = Constraints(increasing=[0], decreasing=[1], convex=[1], valley=[2])
LAYERS = {
    "calibrator": lambda: Calibrator(KEYPOINTS, DIRECTIONS),
    "from data": lambda: Calibrator.from_data(torch.rand(30, 4), 1, weights=torch.rand(30)),
    "shaped": lambda: Calibrator(KEYPOINTS, DIRECTIONS, convexity=[1, -1, 0, 0], valley=[2]),
    "categorical": lambda: CategoricalCalibrator(3, order=[(0, 1)]),
    "linear": lambda: LinearEmbedding(4, 3, DIRECTIONS),
    "multilinear": lambda: Lattice(4, DIRECTIONS, lattices=3, lattice_inputs=2),
    "simplex": lambda: Lattice(4, DIRECTIONS, interpolation="simplex"),
    "dominance": lambda: Lattice(2, 1, dominates=[(0, 1)]),
    "kronecker": lambda: KroneckerLattice(4, DIRECTIONS, terms=2),
}


def constrained(x):
    backbone = mlp(nn.Tanh(), outputs=4).to(x.device)
    return Constrained(backbone, CONSTRAINTS, Domain.from_data(x), width=4, data=x, hidden=4)


def assert_equals_its_copy_on_the_cpu(model, x):
    on_cpu = copy.deepcopy(model).cpu()
    with plain_torch():
        expected = on_cpu(x.cpu())
        expected.sum().backward()
    found = model(x)
    found.sum().backward()
    assert found.device == x.device
    assert torch.allclose(found.cpu(), expected, atol=1e-5)
    for weight, twin in zip(model.parameters(), on_cpu.parameters(), strict=True):
        assert torch.allclose(weight.grad.cpu(), twin.grad, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains_and_states_its_guarantee(accelerator, name):
    layer = LAYERS[name]().to(accelerator.device)
    x = torch.rand(8, layer.in_features, device=accelerator.device)
    assert_equals_its_copy_on_the_cpu(layer, x)
    layer.load_state_dict(layer.state_dict())
    assert layer.guarantee().signs.shape == (layer.out_features, layer.in_features)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_built_wholly_on_the_default_device(accelerator, name):
    layer = LAYERS[name]()
    devices = {each.device for each in (*layer.parameters(), *layer.buffers())}
    assert devices == {torch.empty(0).device}
    layer.to(accelerator.device).signs()


@pytest.mark.parametrize("name", ["calibrator", "linear", "multilinear", "kronecker"])
def test_a_training_step_of_a_layer_never_waits_for_the_device(cuda, name):
    layer, x = LAYERS[name]().cuda(), torch.rand(8, 4, device="cuda")
    layer(x)
    cuda.reset_counts()
    layer(x).sum().backward()
    assert not cuda.synchronisations
    assert not cuda.copies


def test_constrained_trains_on_its_backbones_device(accelerator):
    x = torch.rand(16, 4, device=accelerator.device)
    assert_equals_its_copy_on_the_cpu(constrained(x), x)


def test_constrained_gives_equal_outputs_for_equal_calls(cuda):
    x = torch.rand(64, 4, device="cuda")
    model = constrained(x)
    assert torch.equal(model(x), model(x))
