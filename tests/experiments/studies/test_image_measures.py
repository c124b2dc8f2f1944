import math

import pytest
import torch
from torch import nn

from monoreg import GroupPenalty
from monoreg.data.datasets.pairs import factors_of
from monoreg.data.datasets.scenes import Scenes
from monoreg.experiments.studies.group_measures import adaptive_pgd, add_noise, aurocs, pgd, read
from monoreg.experiments.studies.vae_measures import (
    Encoded,
    choose_hue_sweep,
    floor_hue,
    in_order,
    mutual_information_gap,
    traversal_hues,
)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], True),
        ([-0.3, 0.2, 1, 2, 4, 5, 5, 7, 8, 9], True),  # eight hues, and red on both sides of 0
        ([6, 7, 8, 9, 0, 1, 2, 3, 4, 5], True),
        ([0, 1, 2, 3, 4, 5, 6, 6, 6, 6], False),  # seven hues
        ([3] * 10, False),
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 0], False),
        ([0, 1, 2, 4, 3, 5, 6, 7, 8, 9], False),
        ([0, 2, 4, 6, 8, 0, 2, 4, 6, 8], False),  # five hues, twice
        ([0, 1, 2, 3, math.nan, 5, 6, 7, 8, 9], False),
    ],
)
def test_hue_order(levels, expected):
    assert in_order(torch.tensor([levels]) / 10 % 1, 10).item() is expected


def test_a_grey_floor_has_no_hue():
    assert floor_hue(torch.full((1, 3, 16, 16), 0.5)).isnan().all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sweep_finds_the_hue_latent_and_direction_of_an_ideal_model(sign):
    scenes, model = Scenes(16), nn.Module()
    model.decoder = lambda z: scenes.images((sign * z[:, 5]).round().long() * 48000)
    factors = factors_of(scenes, torch.randint(480000, (1000,)))
    encoded = Encoded(sign * factors.flip(1).float(), factors, 0.0)
    sweep = choose_hue_sweep(model, encoded)
    assert (sweep.latent, sweep.start, sweep.stop) == (5, 0, sign * 9)
    assert in_order(traversal_hues(model, encoded.means[:3], sweep), 10).all()


def test_mig_is_one_for_a_latent_a_factor_and_zero_for_two():
    factors = torch.cartesian_prod(torch.arange(4), torch.arange(3))
    assert mutual_information_gap(Encoded(factors.float(), factors, 0)) == pytest.approx(1)
    assert mutual_information_gap(Encoded(factors.repeat(1, 2).float(), factors, 0)) == 0


def test_pgd_reaches_the_worst_corner_of_a_linear_model():
    model, x = nn.Linear(8, 2), torch.rand(300, 8)
    worst = x + 0.1 * (model.weight[1] - model.weight[0]).detach().sign()
    attacked = pgd(model, x, torch.zeros(300, dtype=torch.long), 0.1, steps=10)
    torch.testing.assert_close(attacked, worst.clamp(0, 1))
    assert model.weight.grad is None
    assert 0.09 < (add_noise(x, 0.1) - x).abs().max() <= 0.1 + 1e-6


def test_auroc_is_one_when_anomalies_are_less_decided_even_past_float32():
    model, penalty = nn.Sequential(nn.PReLU(init=1)), GroupPenalty("0", 2)
    detector = penalty.fit_detector(model, 300 * torch.eye(2).repeat(9, 1) + torch.randn(18, 2))
    sure, less = (read(model, detector, gap * torch.eye(2)) for gap in (300.0, 200.0))
    assert aurocs(sure, less) == {"detector_auroc": 1, "slice_auroc": 1, "softmax_auroc": 1}
    assert set(aurocs(less, sure).values()) == {0}


def test_the_adaptive_attack_keeps_the_error_and_hides_from_the_detector():
    model, penalty = nn.Sequential(nn.Flatten(), nn.PReLU(init=1)), GroupPenalty("0", 2)
    y = torch.arange(200) % 2
    x = (0.45 + 0.1 * torch.eye(2)[y] + 0.01 * torch.randn(200, 2))[:, :, None, None]
    detector, blind = penalty.fit_detector(model, x), pgd(model, x, y, 0.3, 10)
    adaptive = adaptive_pgd(model, detector, x, y, blind, 0.3, 40)
    assert (adaptive - x).abs().max() <= 0.3 + 1e-6 and (model(adaptive).argmax(1) != y).all()
    assert detector(model, adaptive).max() < 1 < 10 < detector(model, blind).min()
