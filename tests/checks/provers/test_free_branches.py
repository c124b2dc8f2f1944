"""What no constrained feature reaches needs no rules, and must not hide what one does reach."""

import pytest
import torch
from awkward import Custom, attention, recurrent
from torch import nn
from torch.nn import functional as F

from monoreg import BoundPenalty, Constraints, Domain, InputError, audit

RISING, BOX = Constraints([0]), Domain([-1] * 5, [1] * 5)


def hooked():
    layer = nn.Linear(4, 1)
    layer.register_forward_hook(lambda module, x, y: y.sin())
    return layer


def caching(m, x):
    m.last = x
    return x[:, :1]


def last_state():
    return Custom(
        lambda m, x: m.cell(x[..., None])[1][-1, :, :1], cell=nn.GRU(1, 4, batch_first=True)
    )


BRANCHES = {
    "attention": attention,
    "lstm": recurrent(nn.LSTM),
    "last state": last_state,
    "hook": hooked,
    "cache": lambda: Custom(caching),
    "branch on values": lambda: Custom(lambda m, x: x[:, :1] if (x < 5).all() else -x[:, :1]),
    "numpy": lambda: Custom(lambda m, x: torch.tensor(x.numpy().sum(1, keepdims=True))),
    "len": lambda: Custom(lambda m, x: x.reshape(len(x), 2, 2).det()[:, None] * (len(x) > 0)),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_any_module_may_add_to_the_output_or_set_a_positive_gate(name, prover_alone):
    def forward(m, x):
        free = m.branch(x[:, 1:])
        return x[:, :1].tanh() * F.softplus(free) + free

    verdict = audit(Custom(forward, branch=BRANCHES[name]()), RISING, BOX)
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "structure", True)


def remembering(m, x):
    m.last = x.max() * (len(x) > 0)
    return x[:, :1]


def flagging(m, x):
    if (x - 0.123).abs().min() < 1e-6:
        m.last = -1
    return x[:, :1]


def through_a_closure(m, x):
    m.branch.function.seen = x
    return x[:, :1] + m.branch(x[:, 1:])


def reads_closure():
    def forward(m, x):
        return -2 * forward.seen[:, :1] * (len(x) > 0)

    return Custom(forward)


def into_a_constant(m, x):
    gate = torch.ones(1)
    gate.copy_(x[:, 1].max())
    return x[:, :1] * gate


def into_a_view(m, x):
    free = x[:, 1:2].exp()
    free.T.T.sub_(2 * x[:, :1])
    return x[:, :1] + free


def in_place_inside(m, x):
    gate = x[:, 1:2].exp()
    m.branch(gate)
    return x[:, :1] * gate


TRAPS = {
    "gate of either sign": (lambda m, x: x[:, :1] * m.branch(x[:, 1:]), attention),
    "constrained input": (lambda m, x: x[:, :1] + m.branch(x[:, :4]), attention),
    "closure": (through_a_closure, reads_closure),
    "attribute": (
        lambda m, x: m.branch(x[:, 1:]) + x[:, :1] * m.branch.last,
        lambda: Custom(remembering),
    ),
    "flag": (
        lambda m, x: m.branch(x[:, 1:]) + x[:, :1] * m.branch.last,
        lambda: Custom(flagging, last=1),
    ),
    "flag that is not there yet": (
        lambda m, x: m.branch(x[:, 1:]) + x[:, :1] * getattr(m.branch, "last", 1),
        lambda: Custom(flagging),
    ),
    "hook on both branches": (lambda m, x: m.branch(x[:, 1:]) + m.branch(x[:, :4]), hooked),
    "branch outside": (lambda m, x: x[:, :1] if x[:, 1].max() > -0.99 else -x[:, :1], nn.Tanh),
    "item": (lambda m, x: x[:, :1] * x[:, 1].max().item(), nn.Tanh),
    "batch maximum": (lambda m, x: x[:, :1] * x[:, 1].max(), nn.Tanh),
    "write into a constant": (into_a_constant, nn.Tanh),
    "write into a view": (into_a_view, nn.Tanh),
    "write inside": (in_place_inside, lambda: Custom(lambda m, x: x.detach().sin_())),
    "noise": (lambda m, x: x[:, :1] + torch.rand_like(x[:, 1:2]), nn.Tanh),
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_free_branch_hides_no_fall(name, prover_alone):
    forward, branch = TRAPS[name]
    assert audit(Custom(forward, branch=branch()), RISING, BOX, budget=0.2).status == "unknown"


def pricing():
    def forward(m, x):
        context = m.history(x["history"])[0][:, -1]
        return context - x["price"] * m.item(x["item"])

    item = nn.Embedding.from_pretrained(torch.tensor([[1.0], [-1], [2]]))
    return Custom(forward, history=nn.GRU(3, 1, batch_first=True), item=item)


def batch(items):
    rows = len(items)
    return {
        "price": torch.rand(rows, 1),
        "history": torch.rand(rows, 6, 3),
        "item": torch.tensor(items),
    }


def test_a_dict_is_proved_for_the_ids_of_its_domain():
    falling = Constraints(decreasing=["price"])
    verdict = audit(pricing(), falling, Domain.from_data(batch([0, 2, 0, 2])))
    assert (verdict.status, verdict.everywhere) == ("proved", False)
    assert verdict.by_feature == {"price": "proved"}
    verdict = audit(pricing(), falling, Domain.from_data(batch([0, 1, 2])))
    assert verdict.status == "refuted" and verdict.counterexamples[0].before["item"] == 1


def test_a_convolutional_net_is_proved_for_each_pixel():
    layers = (
        nn.Conv2d(2, 3, 3),
        nn.BatchNorm2d(3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
    )
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3, 1))
    for weight in model.parameters():
        weight.data.abs_()
    domain = Domain(torch.zeros(2, 6, 6), torch.ones(2, 6, 6))
    verdict = audit(model, Constraints([0, 5]), domain)
    assert (verdict.status, verdict.by_feature) == ("proved", {0: "proved", 5: "proved"})


def test_the_bound_penalty_passes_over_a_free_branch_unless_it_is_an_unbounded_gate():
    parts = {"branch": attention(), "net": nn.Linear(1, 1)}
    parts["net"].weight.data.fill_(-1)
    penalty = BoundPenalty(RISING, BOX)
    assert penalty(Custom(lambda m, x: m.net(x[:, :1]) + m.branch(x[:, 1:]), **parts)) == 2
    with pytest.raises(InputError, match="no bound"):
        penalty(Custom(lambda m, x: m.net(x[:, :1]) * m.branch(x[:, 1:]), **parts))
