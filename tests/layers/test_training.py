"""A stack in training mode gives what its layers give when they are called one by one."""

import copy

import pytest
import torch
from lattice_checks import scramble
from torch import nn

from monoreg import Constraints, Domain, InputError
from monoreg.models import DeepLatticeNetwork, LatticeStack

BOX = Constraints([0, 1], [2]), Domain([0] * 4, [1] * 4)
DEALT = [{"layer": "calibrator"}, {"layer": "lattice", "lattices": 3, "inputs": 2}]
MODELS = {
    "multilinear": lambda: DeepLatticeNetwork(*BOX, lattices=3, lattice_inputs=3, outputs=2),
    "simplex": lambda: DeepLatticeNetwork(*BOX, lattices=2, interpolation="simplex"),
    "shared inputs": lambda: LatticeStack(*BOX, DEALT),
}


def pair(name):
    model = MODELS[name]().double()
    scramble(model)
    return model, nn.Sequential(*copy.deepcopy(model).layers)


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_weights_and_gradients_equal_those_of_the_layers(name, rows):
    x, results = torch.rand(rows, 4).double().requires_grad_(), []
    for each in pair(name):
        y, inputs = each(x), [x, *each.parameters()]
        loss = y.square().sum()
        first, again = (torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2))
        (slopes,) = torch.autograd.grad(loss, x, create_graph=True)
        second = torch.autograd.grad(slopes.square().sum(), inputs, materialize_grads=True)
        results.append((y, inputs, first, again, second))
    assert "Sequence" in results[0][0].grad_fn.name()
    torch.testing.assert_close(*results)


def test_hooks_and_checks_still_run():
    model, x, seen = MODELS["multilinear"](), torch.rand(3, 4), []
    last = model.layers[-1]
    for register in (last.register_forward_hook, last.register_full_backward_hook):
        with register(lambda *_: seen.append(1)):
            model(x).sum().backward()
    assert len(seen) == 2
    with pytest.raises(InputError, match=r"takes \(batch, 4\)"):
        model(x[:, :3])
    model.layers[0].weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="diverged"):
        model(x)
