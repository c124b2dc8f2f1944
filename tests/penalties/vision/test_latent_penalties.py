import copy
import math
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from monoreg import LatentPenalty, LatentRankPenalty
from monoreg.errors import InputError


def decoder_and_pairs(latents=3):
    decoder = nn.Sequential(
        nn.Linear(latents, 5),
        nn.BatchNorm1d(5),
        nn.Tanh(),
        nn.Dropout(),
        nn.Linear(5, 12),
        nn.Unflatten(1, (3, 2, 2)),
    ).double()
    z1, z2 = (torch.randn(4, latents, dtype=torch.float64, requires_grad=True) for _ in range(2))
    x1, x2 = torch.rand(2, 4, 3, 2, 2, dtype=torch.float64)
    return decoder, (z1, z2, x1, x2, torch.tensor([0, 2, 1, 2]))


def test_label_free_equals_a_hand_computed_value():
    # The image is (z0, 2 z1), so L = (z0 - x0, 2 (2 z1 - x1)): (1, -2) and then (-1, 4).
    z1, z2 = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]])
    x1, x2 = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]])
    omega = LatentPenalty(2.0)(
        lambda z: z * torch.tensor([1, 2]), z1, z2, x1, x2, torch.tensor([0])
    )
    expected = (math.log(1 + math.exp(-3 / 2)) + math.log(1 + math.exp(5 / 2))) / 2
    assert omega.item() == pytest.approx(expected)


def test_label_free_equals_a_pair_by_pair_reference_in_value_and_gradient():
    decoder, (z1, z2, x1, x2, factor) = decoder_and_pairs()
    reference = copy.deepcopy(decoder).eval()
    expected = 0
    for i in range(4):
        for z, partner in ((z1[i], x2[i]), (z2[i], x1[i])):
            error = F.mse_loss(reference(z[None])[0], partner)
            (slopes,) = torch.autograd.grad(error, z, create_graph=True)
            expected = expected + F.cross_entropy(slopes / 0.1, factor[i]) / 8
    omega = LatentPenalty(0.1)(decoder, z1, z2, x1, x2, factor)
    torch.testing.assert_close(omega, expected)
    torch.testing.assert_close(
        torch.autograd.grad(omega, [z1, z2, *decoder.parameters()]),
        torch.autograd.grad(expected, [z1, z2, *reference.parameters()]),
    )
    assert decoder.training
    torch.testing.assert_close(decoder.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("latents", [3, 50])
def test_label_free_takes_one_backward_pass_for_any_number_of_latents(latents):
    decoder, pairs = decoder_and_pairs(latents)
    passes = mock.Mock(return_value=None)
    decoder[4].register_full_backward_hook(passes)
    LatentPenalty()(decoder, *pairs)
    assert passes.call_count == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_label_free_can_be_measured_with_gradients_off(mode):
    decoder, pairs = decoder_and_pairs()
    with mode():
        omega = LatentPenalty()(decoder, *(part.clone() for part in pairs))
    assert not omega.requires_grad
    assert omega.item() == pytest.approx(LatentPenalty()(decoder, *pairs).item())


def test_ranked_equals_a_hand_computed_value():
    z1, z2 = torch.tensor([[1.0, 2.0], [3.0, 0.5], [0.0, 0.1]]), torch.zeros(3, 2)
    factor, direction = torch.tensor([0, 1, 1]), torch.tensor([1, -1, 1])
    hinge = (0 + 0.7 + 0.1) / 3
    assert LatentRankPenalty()(z1, z2, factor, direction).item() == pytest.approx(hinge)
    pulled = LatentRankPenalty(pull=0.5)(z1, z2, factor, direction)
    assert pulled.item() == pytest.approx(hinge + 0.5 * (4 + 9 + 0) / 3)
    assert LatentRankPenalty(pull=0.5)(z2, z1, factor, -direction) == pulled


def test_ranked_is_zero_with_a_zero_gradient_once_pairs_are_in_order():
    z1 = torch.tensor([[1.0, 5.0]], requires_grad=True)
    omega = LatentRankPenalty()(z1, torch.zeros(1, 2), 0, 1)
    omega.backward()
    assert omega == 0
    assert z1.grad.tolist() == [[0, 0]]


Z = torch.zeros(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LatentPenalty(float("nan")), "temperature is nan"),
        (lambda: LatentRankPenalty(-1), "margin is -1"),
        (
            lambda: LatentRankPenalty()(Z, Z, [0, 3], [1, 1]),
            "holds 3. Give whole numbers from 0 to 2",
        ),
        (lambda: LatentRankPenalty()(Z, Z, [0, 1], [1, 0]), "direction holds 0"),
        (lambda: LatentRankPenalty()(Z, Z[:1], 0, 1), r"must be \(pairs, latents\)"),
        (lambda: LatentRankPenalty()(Z[:0], Z[:0], 0, 1), "empty"),
        (lambda: LatentPenalty()(torch.sin, Z, Z, Z, Z[:1], 0), "Give 2 images in each"),
        (lambda: LatentPenalty()(lambda z: z[:, :1], Z, Z, Z, Z, 0), "must return images like x1"),
        (lambda: LatentPenalty()(torch.Tensor.detach, Z, Z, Z, Z, 0), "Do not detach"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
