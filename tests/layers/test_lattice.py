import itertools

import pytest
import torch
from lattice_checks import scramble, train

from monoreg import InputError
from monoreg.layers import Lattice, LinearEmbedding

BOTH = pytest.mark.parametrize("interpolation", ["multilinear", "simplex"])


@BOTH
def test_vertex_values_are_the_outputs_at_the_vertices(interpolation):
    layer = scramble(Lattice(2, [1, -1], lattices=3, size=[3, 4], interpolation=interpolation), 0.3)
    values = layer.vertex_values()
    assert values.shape == (3, 3, 4)
    for i, j in itertools.product(range(3), range(4)):
        torch.testing.assert_close(layer(torch.tensor([[i / 2, j / 3]]))[0], values[:, i, j])


def test_cascaded_multilinear_lattices_equal_one_lattice():
    inner = scramble(Lattice(6, groups=[[0, 1, 2], [3, 4, 5]]).double(), 0.3)
    cascade = torch.nn.Sequential(inner, scramble(Lattice(2).double(), 0.3))
    single, x = Lattice(6).double(), torch.rand(200, 6).double()
    single.weight.data[0] = cascade(torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 6))[:, 0]
    torch.testing.assert_close(single(x), cascade(x), atol=1e-12, rtol=0)


def test_simplex_lattices_express_min_and_max():
    layer, x = Lattice(5, 1, lattices=2, interpolation="simplex"), torch.rand(200, 5)
    layer.weight.data = torch.tensor([[0.0] * 31 + [1], [0.0] + [1] * 31])
    assert torch.equal(layer(x), torch.stack([x.amin(1), x.amax(1)], 1))


@BOTH
@pytest.mark.parametrize("size", [2, 3, [2, 4, 3]])
def test_each_size_learns_an_interaction(size, interpolation):
    layer, x = Lattice(3, [1, 1, -1], size=size, interpolation=interpolation), torch.rand(256, 3)
    y = x[:, :1] * x[:, 1:2] * (1 - x[:, 2:])
    assert train(layer, x, y, 100) < 0.2 * y.var()


def test_an_ensemble_uses_every_input_evenly_and_every_lattice_learns():
    layer = Lattice(10, 1, lattices=8, lattice_inputs=3)
    assert set(layer.groups.flatten().bincount().tolist()) == {2, 3}
    assert all(len(set(group)) == 3 for group in layer.groups.tolist())
    before = layer.vertex_values()
    train(layer, torch.rand(32, 10), 0.0, 2)
    assert (layer.vertex_values() != before).flatten(1).any(1).all()


def test_the_deal_is_fixed_because_saved_models_rely_on_it():
    assert Lattice(6, lattices=3, lattice_inputs=2).groups.tolist() == [[3, 4], [0, 5], [1, 2]]


def test_operator_count_does_not_grow_with_the_number_of_lattices():
    def operators(lattices):
        layer = scramble(Lattice(8, 1, lattices=lattices, lattice_inputs=4))
        with torch.profiler.profile() as profile:
            layer(torch.rand(4, 8)).sum().backward()
        return sum(event.cpu_parent is None for event in profile.events())

    assert operators(4) == operators(64)


def test_slopes_of_a_nearly_flat_lattice_never_have_the_wrong_sign():
    layer = Lattice(6, [1, 0, 0, 0, 0, 0], lattices=20)
    face = torch.rand(20, 32)
    layer.weight.data = torch.cat([face, face + 1e-7 * (torch.rand(20, 32) < 0.1)], 1)
    x = torch.rand(2000, 6, requires_grad=True)
    assert torch.autograd.grad(layer(x).sum(), x)[0][:, 0].min() >= 0


def test_regularizers_equal_hand_computed_values():
    layer = Lattice(2, bounds=None)
    layer.weight.data = torch.tensor([[0.0, 1, 2, 7]])
    assert layer.laplacian().item() == 1 + 25 + 4 + 36
    assert layer.torsion().item() == (7 - 2 - 1 + 0) ** 2
    assert Lattice(3, size=3).torsion().item() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Lattice(20, size=3), "3,486,784,401 values.*ensemble"),
        (lambda: Lattice(100_000), r"about 10\^30103 values.*ensemble"),
        (lambda: Lattice(9, lattices=10**9), "512,000,000,000 values"),
        (lambda: Lattice(3, size=1), "size is"),
        (lambda: Lattice(3, size=[2, 2]), "size has 2 entries"),
        (lambda: Lattice(3, interpolation="simplx"), "mean 'simplex'"),
        (lambda: Lattice(3, lattice_inputs=4), "only 3 inputs"),
        (lambda: Lattice(9, lattices=2, lattice_inputs=2), "at least 5 lattices"),
        (lambda: Lattice(3, groups=[[0, 3]]), "from 0 to 2"),
        (lambda: LinearEmbedding(2, 2, 1, constrained_outputs=0), "1 or more"),
        (lambda: LinearEmbedding(2, 2, 1, constrained_outputs=3), "cannot exceed"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
