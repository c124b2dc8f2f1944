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


def sentences(rows, length, mask_dtype=torch.bool):
    mask = torch.arange(length) < torch.randint(1, length + 1, (rows, 1))
    tokens = torch.randint(1, 1000, (rows, length)) * mask
    return {"price": torch.rand(rows, 1), "tokens": tokens, "mask": mask.to(mask_dtype)}


def assert_whole_rows(points, batch):
    rows = torch.arange(len(points["price"])) % len(batch["price"])
    assert torch.equal(points["tokens"], batch["tokens"][rows])
    assert torch.equal(points["mask"], batch["mask"][rows])


@pytest.mark.parametrize("mask_dtype", [torch.bool, torch.float32])
@pytest.mark.parametrize("length", [6, 9])
@pytest.mark.parametrize("kind", [BatchSampler, *DRAWING])
def test_discrete_keys_come_whole_from_one_row_of_any_batch(kind, length, mask_dtype):
    """The batch has tokens that the domain never saw, and may have another length."""
    domain = Domain.from_data(sentences(16, 6, mask_dtype), discrete={"mask": [0, 1]})
    batch = sentences(7, length, mask_dtype)
    assert_whole_rows(kind(domain)(batch), batch)
    assert_whole_rows(kind(domain).survey(batch), batch)


@pytest.mark.parametrize("kind", [BatchSampler, *DRAWING])
def test_the_model_sees_tokens_only_with_their_own_mask(kind):
    """Also while the adversarial pool searches, and where the mask is a further argument."""

    def forward(m, x, mask):
        agreements.append(torch.equal(x["tokens"] != 0, mask))
        return -m.gain * x["price"] * mask.sum(1, keepdim=True)

    batch, agreements = sentences(5, 6), []
    mask = batch.pop("mask")
    penalty = GradientPenalty(Constraints(["price"]), kind(Domain.from_data(batch)))
    model = Custom(forward, gain=nn.Parameter(torch.ones(())))
    penalty(model, batch, mask)
    # The first calls are on made-up points, to find out that the mask has rows.
    assert all(agreements[3:])
    assert agreements[3:]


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
