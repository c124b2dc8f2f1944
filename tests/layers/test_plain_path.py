"""The cache of projections, and the cost of the plain torch path in operator calls."""

import contextlib
import copy
import pickle

import pytest
import torch
from lattice_checks import scramble, worst_drop
from torch.utils._python_dispatch import TorchDispatchMode

from monoreg import Constraints, Domain, InputError
from monoreg.layers import Calibrator, Lattice, plain_torch
from monoreg.layers.projections import project_order
from monoreg.models import DeepLatticeNetwork

PATHS = pytest.mark.parametrize("path", [contextlib.nullcontext, plain_torch])


def dln(lattice_inputs=3, **options):
    constraints, domain = Constraints([0, 1], [2]), Domain([0] * 4, [1] * 4)
    return DeepLatticeNetwork(
        constraints, domain, lattices=3, lattice_inputs=lattice_inputs, keypoints=6, **options
    )


def fused_step(model):
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


def through_an_old_view(model):
    for view in model.views:
        view += 0.1 * torch.randn(view.shape).numpy()


def replace_parameters(model):
    for layer in model.layers:
        layer.weight = torch.nn.Parameter(torch.rand_like(layer.weight))


def bend_keypoints(model):
    model.layers[0].keypoints.data.square_()


EDITS = {
    "data": lambda model: scramble(model, 0.3),
    "fused optimiser": fused_step,
    "numpy": through_an_old_view,
    "new parameters": replace_parameters,
    "new data": lambda model: torch.nn.utils.vector_to_parameters(
        torch.rand(sum(map(torch.numel, model.parameters()))), model.parameters()
    ),
    "load": lambda model: model.load_state_dict(scramble(dln(), 0.3).state_dict()),
    "assign": lambda model: model.load_state_dict(dln().state_dict(), assign=True),
    "bias": lambda model: model.layers[1].bias.data.add_(0.1),
    "keypoints": bend_keypoints,
    "shared memory": lambda model: scramble(model.share_memory(), 0.3),
    "dtype": lambda model: scramble(model.double(), 0.3),
}


@PATHS
@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_leaves_a_stale_result(edit, path):
    model, x = dln().eval(), torch.rand(8, 4)
    model.views = [weight.detach().numpy() for weight in model.parameters()]
    with path(), torch.no_grad():
        before, _ = model(x), model(x[:1])
        EDITS[edit](model)
        expected = copy.deepcopy(model).train()(x)
        torch.testing.assert_close(model(x[:1]), expected[:1])
        assert torch.equal(model(x), expected)
        assert not torch.allclose(expected.float(), before)


@PATHS
def test_weights_are_projected_once_for_each_change(path, monkeypatch):
    layer, x, calls = Lattice(3, 1), torch.rand(4, 3), []
    project = Lattice._project
    monkeypatch.setattr(Lattice, "_project", lambda *given: calls.append(1) or project(*given))
    with path():
        for changes in (1, 2):
            scramble(layer)
            for training in (False, True, True, False):
                layer.train(training)(x).sum().backward()
                layer.state_dict()
            assert len(calls) == changes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options",
    [{}, {"interpolation": "simplex"}, {"lattice_size": 3}, {"convex": [0]}, {"outputs": 2}],
)
def test_one_row_equals_its_place_in_a_batch(options, dtype):
    x = torch.rand(40, 4).square()
    model = dln(data=x, **options).to(dtype).eval()
    x = torch.cat([2 * x - 0.3, torch.tensor([[torch.nan, torch.inf, -torch.inf, 0]])]).to(dtype)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        torch.testing.assert_close(torch.cat([model(row[None]) for row in x]), model(x))
        assert torch.equal(model(x), torch.nn.Sequential(*model.layers)(x))
        assert model(x[:0]).shape == (0, options.get("outputs", 1))
        assert torch.equal(pickle.loads(pickle.dumps(model))(x[:1]), model(x[:1]))


@pytest.mark.parametrize("rows", [1, 3])
def test_inference_leaves_its_input_and_still_runs_hooks_and_checks(rows):
    model, x = dln().eval(), torch.rand(4, rows).T
    with torch.no_grad():
        given, expected = x.clone(), model(x)
        assert torch.equal(x, given)
        with model.layers[-1].register_forward_hook(lambda layer, inputs, output: -output):
            torch.testing.assert_close(model(x), -expected)
        with pytest.raises(InputError, match=r"takes \(batch, 4\)"):
            model(x[:, :3])
        model.layers[1].bias.fill_(torch.nan)
        with pytest.raises(InputError, match="diverged"):
            model(x)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.called = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.called.append(func)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("lattice_inputs", [5, 9])
def test_a_plain_step_takes_at_most_300_operators_and_reads_no_value(lattice_inputs):
    model, x = dln(lattice_inputs, constrained_share=1), torch.rand(8, 4)
    with plain_torch():
        for _ in range(2):
            with Operators() as seen:
                model(x).square().mean().backward()
            fused_step(model)
    assert sum(not each.is_view for each in seen.called) <= 300
    assert not {"_local_scalar_dense", "equal", "nonzero"} & {f._opname for f in seen.called}


@pytest.mark.parametrize("noise", [0.01, 0.3])
@pytest.mark.parametrize(
    ("size", "directions"), [(2, [1] * 5), (2, [1, -1, 0, 1, 1, 1, -1]), ([3, 2, 4], [-1, 0, 1])]
)
def test_the_grid_projection_is_feasible_and_as_near_as_the_general_one(size, directions, noise):
    layer = Lattice(len(directions), directions, lattices=20, size=size, bounds=None).double()
    flat = layer._project(torch.rand_like(layer.weight))
    raw = flat + noise * torch.randn_like(flat)
    exact, (start, end, axis) = layer._project(raw), layer.edges
    with plain_torch():
        grid, general = layer._project(raw), project_order(raw, layer.edges, layer.directions, 7)
    assert ((grid[:, end] - grid[:, start]) * layer.directions[:, axis]).min() >= 0
    assert (grid - exact).norm() < (general - exact).norm()


def test_autocast_does_not_round_the_plain_path():
    layer, x = scramble(Lattice(4, 1, lattices=3), 0.3), torch.rand(20, 4)
    with plain_torch(), torch.autocast("cpu"):
        assert worst_drop(layer, [1] * 4, x) < 1e-6


@PATHS
def test_a_retained_graph_gives_the_same_gradients_again(path):
    x = torch.rand(9, 4, requires_grad=True)
    with path():
        total = torch.nn.Sequential(Calibrator([[0, 0.3, 1]] * 4), Lattice(4))(x).square().sum()
        first, second = (torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2))
    assert first.any() and torch.equal(first, second)


@pytest.mark.slow
def test_the_plain_path_compiles_as_one_graph():
    model, x = scramble(dln(), 0.3), torch.rand(9, 4)
    with plain_torch():
        compiled = torch.compile(model, backend="eager", fullgraph=True)(x)
        torch.testing.assert_close(compiled, model(x), atol=1e-4, rtol=0)
