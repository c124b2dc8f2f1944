"""What holds for each kind of layer: the guarantee, the kernels, and torch's own tools."""

import copy
import io
import math

import pytest
import torch
from lattice_checks import TOLERANCE, scramble, train, worst_drop
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from monoreg import InputError
from monoreg.layers import Calibrator, Lattice, LinearEmbedding, plain_torch

DIRECTIONS = [1, -1, 0, 1]
RAGGED = [[0, 0.1, 0.15, 0.7, 0.8, 1], [0.2, 0.9], [0.5], [0, 0.25, 0.5, 0.75, 1]]
LAYERS = {
    "calibrator": lambda: Calibrator(RAGGED, DIRECTIONS),
    "convex": lambda: Calibrator(RAGGED, DIRECTIONS, convexity=[1, -1, 1, 0], bounds=None),
    "even": lambda: Calibrator([[0, 0.5, 1], [0.2, 0.9], [0.5], RAGGED[3]], DIRECTIONS),
    "linear": lambda: LinearEmbedding(4, 3, DIRECTIONS, constrained_outputs=2),
    "pairs": lambda: Lattice(4, DIRECTIONS, lattices=3, lattice_inputs=2),
    "multilinear": lambda: Lattice(4, DIRECTIONS, lattices=2),
    "odd": lambda: Lattice(4, DIRECTIONS, groups=[[0, 1, 2], [3, 2, 1]]),
    "simplex": lambda: Lattice(4, DIRECTIONS, lattices=2, interpolation="simplex"),
    "wide multilinear": lambda: Lattice(4, DIRECTIONS, size=[3, 2, 4, 3]),
    "wide simplex": lambda: Lattice(4, DIRECTIONS, size=[3, 2, 4, 3], interpolation="simplex"),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]()


def points(rows, dtype=torch.float32, columns=4):
    return 1.4 * torch.rand(rows, columns, dtype=dtype) - 0.2


def value_and_gradients(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])


def assert_kernels_equal_plain(layer, x):
    """The kernels, the batched torch operations and the definition, on the same weights."""
    fused, tolerance = value_and_gradients(layer, x), 10 * TOLERANCE[x.dtype]
    with plain_torch():
        batched = value_and_gradients(layer, x)
    with forward_ad.dual_level():  # Under any transform, layers follow the definition.
        defined = value_and_gradients(layer, x)
    torch.testing.assert_close([fused, batched], [defined] * 2, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("rows", [0, 1, 7, 300])
def test_kernels_equal_the_plain_path(layer, rows, dtype):
    assert_kernels_equal_plain(scramble(layer.to(dtype), 0.4), points(rows, dtype))


@pytest.mark.parametrize("interpolation", ["multilinear", "simplex"])
@pytest.mark.parametrize("inputs", [1, 3, 5, 9, 12])
def test_kernels_equal_the_plain_path_at_each_rank_and_on_ties(inputs, interpolation):
    layer = Lattice(inputs, lattices=2, interpolation=interpolation, bounds=None).double()
    x = points(300, torch.float64, inputs)
    x[:100] = (2 * x[:100]).round() / 2
    assert_kernels_equal_plain(scramble(layer), x)


@pytest.mark.parametrize("keypoints", [RAGGED, [RAGGED[3], [0.5], [0, 1], [-1, 0, 1]]])
def test_calibrator_kernel_equals_the_plain_path_on_ends_nan_and_infinity(keypoints):
    layer = scramble(Calibrator(keypoints, bounds=None).double())
    special = torch.tensor([0, 1, math.nan, math.inf, -math.inf, 1e300], dtype=torch.float64)
    assert_kernels_equal_plain(layer, special[:, None].repeat(1, 4))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("training", [True, False])
def test_edited_weights_stay_monotone(layer, training, dtype):
    layer.to(dtype).train(training)
    for scale in (0.3, 100):
        drop = worst_drop(scramble(layer, scale), DIRECTIONS, points(20, dtype))
        assert drop < TOLERANCE[dtype]
        with plain_torch():
            drop = worst_drop(scramble(layer, scale), DIRECTIONS, points(20, dtype))
        assert drop < TOLERANCE[dtype]


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda weights: torch.optim.SGD(weights, 0.3, momentum=0.9),
        lambda weights: torch.optim.AdamW(weights, 0.1, weight_decay=0.5, fused=True),
    ],
)
def test_a_plain_loop_on_an_opposing_target_stays_monotone(layer, optimizer):
    x = points(64)
    train(
        layer, x, -x @ torch.tensor(DIRECTIONS).float()[:, None], 20, optimizer(layer.parameters())
    )
    assert worst_drop(layer.eval(), DIRECTIONS, x) < 1e-5


def test_only_training_mode_writes_the_projection_back(layer):
    raw = scramble(layer).weight.detach().clone()
    projected, x = layer.state_dict()["weight"], points(5)
    expected = value_and_gradients(layer.eval(), x)
    layer.signs()
    assert torch.equal(layer.weight, raw)
    assert not torch.equal(projected, raw)
    torch.testing.assert_close(value_and_gradients(layer.train(), x), expected)
    assert torch.equal(layer.weight, projected)


def test_feasible_weights_are_left_as_they_are(layer):
    projected = scramble(layer).state_dict()["weight"]
    assert torch.equal(layer._project(projected), projected)
    with plain_torch():
        assert torch.equal(layer._project(projected), projected)


def test_two_forwards_before_one_backward(layer):
    twin, x = copy.deepcopy(scramble(layer)), points(8)
    (layer(x[:4]).square().sum() + layer(x[4:]).square().sum()).backward()
    twin(x).square().sum().backward()
    torch.testing.assert_close(layer.weight.grad, twin.weight.grad)


@pytest.mark.parametrize("name", ["calibrator", "convex", "multilinear", "simplex", "wide simplex"])
def test_first_and_second_derivatives(name):
    layer = LAYERS[name]().double()
    inside = 0.2 + 0.5 * layer.weight.detach() + 0.002 * torch.rand_like(layer.weight)
    if name == "convex":
        inside[:2, :5] = torch.tensor([[0.1, 0.2, 0.3, 0.4, 0.5], [-0.1, -0.2, -0.3, -0.4, -0.5]])

    def call(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    arguments = points(3, torch.float64).requires_grad_(), inside.requires_grad_()
    assert gradcheck(call, arguments, check_batched_grad=True, check_forward_ad=True)
    assert gradgradcheck(call, arguments)


def test_torch_func_equals_autograd_and_leaves_the_weights(layer):
    raw, x = scramble(layer.double()).weight.detach().clone(), points(5, torch.float64)
    jacobians = [torch.func.vmap(each(layer))(x) for each in (torch.func.jacrev, torch.func.jacfwd)]
    by_weight = torch.func.grad(
        lambda weight: torch.func.functional_call(layer, {"weight": weight}, x).sin().sum()
    )(raw)
    with forward_ad.dual_level(), torch.no_grad():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert torch.equal(layer.weight, raw)
    expected = torch.stack([torch.autograd.functional.jacobian(layer, row) for row in x])
    torch.testing.assert_close(jacobians, [expected, expected])
    torch.testing.assert_close(tangent, expected.sum(2))
    torch.testing.assert_close(by_weight, value_and_gradients(layer, x)[2])


def test_vmap_over_an_ensemble_of_weights(layer):
    x, weights = points(5), torch.randn(3, *layer.weight.shape)

    def call(weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    torch.testing.assert_close(torch.func.vmap(call)(weights), torch.stack([*map(call, weights)]))


def test_signs_agree_with_the_slopes(layer):
    signs = scramble(layer.double()).signs()
    slopes = torch.func.vmap(torch.func.jacrev(layer))(points(2000, torch.float64))
    rises, falls = (slopes > 1e-12).any(0), (slopes < -1e-12).any(0)
    assert torch.equal(signs.isnan(), rises & falls)
    assert torch.equal(signs.nan_to_num(), rises.float() - falls.float())
    layer.weight.data[0, 0] = math.nan
    assert layer.signs().isnan().any() or layer._projected_weight().isfinite().all()


def test_a_step_reads_no_value_so_a_gpu_need_not_wait(layer):
    layer.to("meta")  # Any look at a value, or a tensor left on the CPU, raises here.
    layer(torch.empty(5, 4, device="meta", requires_grad=True)).sum().backward()
    assert layer.weight.grad.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_agrees_with_cpu(layer):
    x = points(50)
    expected = value_and_gradients(scramble(layer), x)
    found = value_and_gradients(layer.cuda(), x.cuda())
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)


def test_other_shapes_precisions_and_modes(layer):
    x = points(6)
    with torch.inference_mode():
        expected = scramble(layer, 0.3).eval()(x)
    torch.testing.assert_close(value_and_gradients(layer, x)[0], expected)
    torch.testing.assert_close(layer(x.reshape(2, 3, 4)).flatten(0, 1), expected)
    torch.testing.assert_close(layer(x[0].double()), expected[0])
    torch.testing.assert_close(layer.bfloat16()(x).float(), expected, atol=0.06, rtol=0)
    with pytest.raises(InputError, match=r"takes \(batch, 4\), but got \(6, 3\)"):
        layer(x[:, :3])


def test_state_dict_round_trip(layer):
    twin, file, x = copy.deepcopy(layer), io.BytesIO(), points(9)
    twin(x)
    torch.save(scramble(layer).state_dict(), file)
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(twin(x), layer(x))


def test_one_nan_cell_never_poisons_the_weights(layer):
    x = points(16)
    x[3, 1] = math.nan
    if isinstance(layer, Calibrator):
        assert math.isfinite(train(layer, x, 0.5, 3))
    else:
        with pytest.raises(InputError, match="NaN in column 1"):
            train(layer, x, 0.5, 3)
    assert all(parameter.isfinite().all() for parameter in layer.parameters())
