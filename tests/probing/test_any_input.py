"""Dicts, tensors of any rank and further arguments, in the penalty and in the checks."""

import numpy as np
import pytest
import torch
from awkward import Custom, mlp
from torch import nn

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    InputError,
    MixupSampler,
    Sampler,
    UniformSampler,
    audit,
    violation_rates,
)

RISING, LINE = Constraints([0]), Domain([0], [1])
SHOP = Constraints(decreasing=["price"], increasing=[("history", 2)])


def shop_batch(rows=12, first_id=0):
    item = first_id + torch.arange(rows) % 4
    return {"price": torch.rand(rows, 1), "history": torch.rand(rows, 3, 3), "item": item}


def shop(first_id=0):
    """Goes the wrong way only for the last item, along the middle step of the history."""

    def forward(m, x):
        assert (x["item"].dtype, x["price"].dtype) == (torch.int64, m.gain.weight.dtype)
        steps = x["history"][:, :, 2]
        return steps.sum(1) + m.gain(x["item"] - first_id)[:, 0] * steps[:, 1] - x["price"][:, 0]

    gain = nn.Embedding.from_pretrained(torch.tensor([[0.0], [1], [2], [-3]]), freeze=False)
    return Custom(forward, gain=gain)


@pytest.mark.parametrize("first_id", [0, 2**40])
def test_a_dict_is_penalised_counted_and_refuted(first_id):
    x, model = shop_batch(first_id=first_id), shop(first_id)
    domain = Domain.from_data(x)
    omega = GradientPenalty(SHOP, BatchSampler(domain))(model, x)
    span = domain.span[domain.index(("history", 1, 2))].item()
    assert (omega.dtype, omega.item()) == (torch.float32, pytest.approx((2 * span) ** 2 / 4))
    for sampler in (UniformSampler, MixupSampler, AdversarialSampler):
        model.zero_grad()
        GradientPenalty(SHOP, sampler(domain, 64))(model, x).backward()
        assert model.gain.weight.grad.flatten().sign().tolist() == [0, 0, 0, -1]

    rate = violation_rates(model, SHOP, domain, train=x, n=100)["train"]
    assert rate.by_feature == {"price": 0, ("history", 2): 0.25}

    worst = audit(model, SHOP, domain, data=x).counterexamples[0]
    assert (worst.feature, worst.entries) == (("history", 2), (("history", 1, 2),))
    assert worst.before["history"].shape == (3, 3) and worst.after["item"] == first_id + 3
    assert model(worst.rows).tolist() == pytest.approx(worst.outputs)
    assert worst.outputs[0] > worst.outputs[1]


def test_each_pixel_of_an_image_is_constrained():
    x, signs = torch.rand(8, 1, 2, 2), torch.tensor([[1.0, 1], [1, -1]])
    model, domain = Custom(lambda m, x: (x * signs).sum((1, 2, 3))), Domain.from_data(x)
    assert GradientPenalty(RISING, MixupSampler(domain))(model, x) == 0
    assert GradientPenalty(Constraints([1]), MixupSampler(domain))(model, x) > 0
    worst = audit(model, Constraints([1]), domain).counterexamples[0]
    assert (worst.before != worst.after).nonzero().tolist() == [[0, 1, 1]]


def test_a_black_box_gets_a_dict_of_arrays():
    domain = Domain.from_data(shop_batch())
    worst = audit(lambda x: np.sqrt(x["price"]) * x["item"][:, None], SHOP, domain).counterexamples
    assert (worst[0].feature, worst[0].before["item"]) == ("price", 3)


def test_a_users_sampler_gets_the_batch_in_its_structure():
    class LastItem(Sampler):
        def forward(self, x):
            return x | {"item": torch.full_like(x["item"], 3)}

    x = shop_batch()
    omegas = [
        GradientPenalty(SHOP, kind(Domain.from_data(x)))(shop(), x)
        for kind in (LastItem, BatchSampler)
    ]
    torch.testing.assert_close(omegas[0], 4 * omegas[1])


def signed(m, x, sign):
    return torch.cat([x, sign], 1).prod(1)


def test_the_checks_pair_each_row_with_its_own_arguments():
    x, sign = torch.rand(5000, 1), torch.ones(5000, 1)
    sign[4000:4500] = -1
    model, given = Custom(signed), {"args": (sign,)}
    rates = violation_rates(model, RISING, LINE, train=x[:4000], test=x[4000:], **given)
    assert (rates["train"].value, rates["test"].value) == (0, 0.5)
    assert rates["random"].value == pytest.approx(0.1, abs=0.02)
    for data in (x, None):
        worst = audit(model, RISING, LINE, data=data, **given).counterexamples[0]
        assert model(torch.tensor(worst.rows), *worst.args).tolist() == list(worst.outputs)
        assert worst.args[0].tolist() == [[-1], [-1]]


@pytest.mark.parametrize(("check", "rows"), [(audit, "data"), (violation_rates, "train")])
def test_arguments_with_another_number_of_rows_are_named(check, rows):
    given = {rows: torch.rand(9, 1), "kwargs": {"sign": torch.ones(5, 1)}}
    with pytest.raises(InputError, match=r"kwargs\['sign'\] has shape \(5, 1\).* the 9 "):
        check(Custom(signed), RISING, LINE, **given)


SHARED = {
    "mask": (lambda x, mask: (x @ mask).sum(1), -torch.ones(4, 4).tril()),
    "weights": (lambda x, weights: (x * weights).sum(1), -torch.arange(1.0, 5)),
    "table": (lambda x, table: x[:, 0] * table[(x[:, 1] * 3).long()], -torch.arange(1.0, 5)),
    "memory": (lambda x, memory: -(x @ memory.T).logsumexp(1), torch.arange(16.0).view(4, 4) / 9),
    "largest": (lambda x, values: -x[:, 0] * values.max(), torch.arange(4.0)),
}


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("rows", [4, 5])
def test_a_shared_argument_is_the_same_at_any_batch_size(name, rows):
    (function, shared), box = SHARED[name], Domain([0] * 4, [1] * 4)
    x, gain = torch.rand(rows, 4), torch.arange(1.0, rows + 1)
    passed = Custom(lambda m, x, shared, more: function(x, shared) * more["gain"])
    fixed = Custom(lambda m, x, gain: function(x, shared) * gain)
    omegas = [
        GradientPenalty(RISING, MixupSampler(box, 32, torch.Generator()))(model, x, *args)
        for model, args in ((passed, (shared, {"gain": gain})), (fixed, (gain,)))
    ]
    assert omegas[0] == omegas[1] > 0
    worst = audit(passed, RISING, box, data=x, args=(shared, {"gain": gain})).counterexamples[0]
    assert worst.args[0] is shared


def test_an_attention_mask_as_long_as_the_batch():
    layer = nn.TransformerEncoderLayer(2, 1, 4, batch_first=True)
    model = Custom(lambda m, x, mask: m.layer(x, mask)[:, -1, 0] - x[:, 0, 0], layer=layer)
    x, mask = torch.rand(3, 3, 2), nn.Transformer.generate_square_subsequent_mask(3)
    penalty = GradientPenalty(RISING, BatchSampler(Domain.from_data(x)))
    twice = penalty(model, x.repeat(2, 1, 1), mask)
    assert penalty(model, x, mask).item() == pytest.approx(twice.item(), rel=1e-4)


def test_sparse_embeddings_keep_sparse_gradients():
    model = Custom(
        lambda m, x, item: x * m.table(item).abs(), table=nn.Embedding(9, 1, sparse=True)
    )
    x, item = torch.rand(4, 1), torch.arange(4)
    (model(x, item).sum() + GradientPenalty(RISING, BatchSampler(LINE))(model, x, item)).backward()
    assert model.table.weight.grad.is_sparse


@pytest.mark.parametrize("middle", [nn.BatchNorm1d(8, track_running_stats=False), nn.Identity()])
def test_a_model_that_fails_on_one_row_gets_a_verdict_and_a_rate(middle):
    model = Custom(lambda m, x: m.net(x).squeeze()[:, None] - 9 * x[:, :1], net=mlp(middle))
    box = Domain([0] * 4, [1] * 4)
    assert audit(model, RISING, box).status == "refuted"
    assert violation_rates(model, RISING, box, train=torch.rand(1, 4), n=50)["train"].value == 1
