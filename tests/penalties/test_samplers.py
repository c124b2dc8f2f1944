import pytest
import torch
from awkward import Custom
from scipy import stats
from torch import nn

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    MixupSampler,
    UniformSampler,
)

DRAWING = [UniformSampler, MixupSampler, AdversarialSampler]


def test_uniform_points_are_uniform_on_the_box():
    points = UniformSampler(Domain([-2, 10], [2, 11]), n=4000)(torch.zeros(1, 2))
    assert stats.kstest(points[:, 0], stats.uniform(-2, 4).cdf).pvalue > 0.01
    assert stats.kstest(points[:, 1], stats.uniform(10, 1).cdf).pvalue > 0.01


def test_the_batch_sampler_gives_the_batch():
    x = torch.rand(5, 2)
    assert torch.equal(BatchSampler(Domain([0, 0], [1, 1]))(x), x)


def test_mixup_follows_its_law(monkeypatch):
    """The rows are unit vectors and uniform points the origin, so each point shows its parents."""
    rows, n = 4, 40_000
    monkeypatch.setattr(Domain, "uniform", lambda *_, like: torch.zeros_like(like))
    points = MixupSampler(Domain([0] * rows, [1] * rows), n=n)(torch.eye(rows).double())
    from_data = (points > 0).sum(1)
    pairs = torch.tensor([6, 16, 6]) / 28  # of the 28 pairs of 8, those with 0, 1 and 2 rows
    assert (
        stats.chisquare(from_data.bincount(), pairs.double() / pairs.double().sum() * n).pvalue
        > 0.01
    )
    assert torch.allclose(points[from_data == 2].sum(1), torch.tensor(1.0).double())
    assert stats.kstest(points[from_data == 1].sum(1), "uniform").pvalue > 0.01
    assert stats.chisquare((points > 0).sum(0)).pvalue > 0.01


@pytest.mark.parametrize("kind", DRAWING)
def test_points_keep_to_levels_constants_and_the_box_from_one_row(kind):
    domain = Domain([0, 0, 3], [1, 7, 3], discrete={1: [0, 2, 7]})
    points = kind(domain, n=500)(torch.tensor([[0.5, 2, 3]], dtype=torch.float64))
    assert points.dtype == torch.float64
    assert domain.contains(points).all()
    assert set(points[:, 1].tolist()) <= {0, 2, 7}


@pytest.mark.parametrize("kind", [BatchSampler, *DRAWING])
def test_points_stay_in_a_domain_that_is_smaller_than_the_data(kind):
    domain, x = Domain([0.25, 0.25], [0.5, 0.5]), torch.rand(64, 2)
    assert domain.contains(kind(domain)(x)).all()
    assert domain.contains(kind(domain).survey(x)).all()


@pytest.mark.parametrize("kind", [BatchSampler, *DRAWING])
def test_points_come_in_the_structure_of_the_batch(kind):
    x = {"history": torch.rand(8, 4, 3), "item": 2**40 + 7 * torch.arange(8)}
    points = kind(Domain.from_data(x))(x)
    assert (points["history"].shape[1:], points["history"].dtype) == ((4, 3), torch.float32)
    assert set(points["item"].tolist()) <= set(x["item"].tolist())
    assert kind(Domain.from_data(x["history"]))(x["history"]).shape[1:] == (4, 3)


def test_mixup_takes_ids_from_a_parent():
    x = {"price": torch.rand(200, 1), "item": torch.tensor([0, 2]).repeat(100)}
    domain = Domain.from_data(x, discrete={"item": [0, 1, 2]})
    items = MixupSampler(domain, n=6000)(x)["item"]
    assert (items == 1).float().mean() == pytest.approx(1 / 6, abs=0.05)  # Only uniform parents.


@pytest.mark.parametrize("kind", DRAWING)
def test_a_generator_decides_the_draws_and_spares_the_global_one(kind):
    x, domain = torch.rand(8, 2), Domain([0, 0], [1, 1])
    state = torch.get_rng_state()
    first, again = (kind(domain, 16, torch.Generator().manual_seed(1))(x) for _ in range(2))
    assert torch.equal(first, again)
    assert torch.equal(state, torch.get_rng_state())


def test_the_adversarial_pool_finds_a_corner_that_mixup_misses():
    def dip(m, x):
        return m.gain * x[:, 0] * (1 - nn.functional.softplus(x[:, 1:].sum(1) - 9.5))

    model, domain = Custom(dip, gain=nn.Parameter(torch.ones(()))), Domain([0] * 12, [1] * 12)
    found = {}
    for kind in (MixupSampler, AdversarialSampler):
        penalty = GradientPenalty(Constraints([0]), kind(domain))
        found[kind] = [penalty(model, 0.5 * torch.rand(32, 12)).item() for _ in range(20)][-1]
    assert found[MixupSampler] == 0 < found[AdversarialSampler]
