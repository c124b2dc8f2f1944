"""Models with a text encoder: keys of changing length, and encodings that are reused."""

import pytest
import torch
from torch import nn

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    InputError,
    MixupSampler,
    Regularized,
)
from monoreg.penalties import encoders

FALLS = Constraints(decreasing=["price"])
PRICES = Domain({"price": [0.0]}, {"price": [1.0]})


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.rows_seen = nn.Embedding(50, 4), []

    def forward(self, tokens, mask):
        self.rows_seen.append(len(tokens))
        return {"pooled": (self.words(tokens) * mask[..., None]).sum(1)}


class Demand(nn.Module):
    def __init__(self):
        super().__init__()
        self.text = Text()
        self.head = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x, shift=0):
        pooled = self.text(x["tokens"], mask=x["mask"])["pooled"]
        return self.head(torch.cat([pooled, x["price"]], 1) + shift)


def batch(length, rows=6):
    mask = torch.arange(length) < torch.randint(1, length + 1, (rows, 1))
    return {"price": torch.rand(rows, 1), "tokens": torch.randint(50, mask.shape), "mask": mask}


def mixup(domain=PRICES, **options):
    sampler = MixupSampler(domain, 40, torch.Generator().manual_seed(0))
    return GradientPenalty(FALLS, sampler, margin=1, **options)


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("in_domain", [False, True])
def test_untouched_keys_may_change_length_and_need_no_range(in_domain, as_function):
    domain = Domain.from_data(batch(5)) if in_domain else PRICES
    model, penalty = Demand(), GradientPenalty(FALLS, BatchSampler(domain), margin=1)
    for length, rows in [(5, 6), (9, 7), (2, 1)]:
        x = batch(length, rows) | {"names": ["a"] * rows, "labels": None}
        price = x["price"].clamp_(domain.low[0], domain.high[0]).requires_grad_()
        (slopes,) = torch.autograd.grad(model(x).sum(), price)
        expected = (1 + slopes * domain.span[0]).square().mean()
        omega = penalty((lambda x: model(x)) if as_function else model, x)
        assert omega.item() == pytest.approx(expected.item(), rel=1e-4)


def test_a_constrained_key_must_keep_its_shape():
    with pytest.raises(InputError, match="key 'price' has shape"):
        mixup()(Demand(), batch(5) | {"price": torch.rand(6, 2)})


@pytest.mark.parametrize("shift", [0, torch.rand(6, 1)])
def test_a_reused_encoding_gives_the_same_penalty_and_trains_the_rest(shift):
    model, x = Demand(), batch(5)
    expected = mixup()(model, x, shift)
    model.text.rows_seen.clear()
    omega = mixup(encoders="text")(model, x, shift)
    assert model.text.rows_seen == [6]
    torch.testing.assert_close(omega, expected)
    omega.backward()
    assert model.text.words.weight.grad is None
    weight = model.head[0].weight
    torch.testing.assert_close(weight.grad, *torch.autograd.grad(expected, weight))


def test_large_encodings_are_taken_a_few_points_at_a_time(monkeypatch):
    model, x = Demand(), batch(5)
    expected = mixup(encoders="text")(model, x)
    monkeypatch.setattr(encoders, "_MOST_BYTES", 1)
    torch.testing.assert_close(mixup(encoders="text")(model, x), expected)


@pytest.mark.parametrize("sampler", [MixupSampler, AdversarialSampler])
def test_a_regularized_step_runs_the_encoder_once(sampler):
    net = Demand()
    model = Regularized(net, GradientPenalty(FALLS, sampler(PRICES), margin=1, encoders=["text"]))
    for length in (5, 9):
        x = batch(length)
        (model(x).square().mean() + model.regularization(x)).backward()
    assert net.text.rows_seen == [6, 6]
    assert model.violation(x) == 1


def test_the_encoding_of_another_batch_is_not_reused():
    net, x = Demand(), batch(5)
    model = Regularized(net, mixup(encoders="text"), weight=1)
    model(batch(5))
    torch.testing.assert_close(model.regularization(x), mixup()(net, x))


@pytest.mark.parametrize(
    ("name", "message"),
    [("txt", "Did you mean 'text'"), ("head", "reads a constrained"), ("spare", "did not call")],
)
def test_a_wrong_encoder_is_named(name, message):
    model = Demand()
    model.spare = nn.Identity()
    with pytest.raises(InputError, match=message):
        mixup(encoders=name)(model, batch(5))
    assert not any("forward" in vars(module) for module in model.modules())
