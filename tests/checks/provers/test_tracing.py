"""Writes in place, tensors sized by the batch, exported modules and ordered categories."""

import random

import pytest
import torch
from awkward import Custom
from random_programs import exported_module, tally
from torch import nn

from monoreg import Constraints, Domain, InputError, audit
from monoreg.graph.bounds.values import evaluate
from monoreg.graph.tracing.capture import capture
from monoreg.graph.tracing.tracer import Unsupported
from monoreg.layers import CategoricalCalibrator
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

RISING, BOX = Constraints([0]), Domain([-1] * 4, [1] * 4)

VIEWS = [
    lambda h: h[:, 1:],
    lambda h: h[..., :1],
    lambda h: h[:, :, None].transpose(1, 2).squeeze(1),
    lambda h: h.chunk(2, 1)[-1],
    lambda h: h.narrow(1, 0, 1),
    lambda h: h[:, [0, -1]],
    lambda h: h.reshape(h.shape[0], -1),
    lambda h: h.contiguous(),
    lambda h: h.float(),
    torch.clone,
]
WRITES = [
    lambda h: h.mul_(-2),
    lambda h: h.relu_(),
    lambda h: h.add_(h.sum(1, keepdim=True)),
    lambda h: h.__setitem__((slice(None), 0), 3.0),
    lambda h: h[:, -1].fill_(0.5),
]


def aliasing_program(seed):
    def forward(m, x):
        choose, tensors = random.Random(seed), [x * 1]
        for _ in range(6):
            tensor = choose.choice(tensors)
            if choose.random() < 0.6 and tensor.shape[1]:
                tensors.append(choose.choice(VIEWS)(tensor))
            else:
                choose.choice(WRITES)(tensor)
        return torch.cat(choose.choices(tensors, k=2), 1).cumsum(1).sum(1)

    return Custom(forward)


@torch.no_grad()
def test_writes_through_views_are_followed_as_torch_does_them_or_refused():
    x, followed = torch.randn(8, 4), 0
    for seed in range(80):
        model = aliasing_program(seed)
        try:
            with Probe(model, Claims(Constraints(range(4)), BOX)) as probe:
                graph = capture(probe, x)
        except Unsupported:
            continue
        values = {graph.input: x.double()}
        for node in graph.nodes[1:]:
            values[node] = evaluate(node, [values[source] for source in node.sources])
        torch.testing.assert_close(
            values[graph.scores][:, 0].float(), model(x), atol=1e-4, rtol=1e-5
        )
        followed += 1
    assert followed > 30


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 0] * torch.empty(x.shape[0]).clamp(-1, 1),
        lambda x: x[:, 0] * torch.full((len(x),), len(x) - 777.0),
        lambda x: x[:, 0] + torch.arange(len(x)),
        lambda x: x.repeat(2, 1)[: len(x), 0],
        lambda x: torch.einsum("ni,mi->n", x, x),
        lambda x: torch.einsum("ni,ni->i", x, x)[0] + x[:, 0],
        lambda x: x.narrow(0, 0, 1).expand_as(x)[:, 0],
        lambda x: 0.5 ** x[:, 0],
    ],
)
def test_what_only_resembles_a_supported_operation_is_not_proved(function, prover_alone):
    assert audit(Custom(lambda m, x: function(x)), RISING, BOX, budget=0.2).status == "unknown"
    assert "len" not in globals()


def test_a_first_state_of_zeros_may_go_to_a_recurrent_branch(prover_alone):
    def forward(m, x):
        return x[:, :1] + m.cell(x[:, 1:, None], x.new_zeros(1, x.shape[0], 1))[0][:, -1]

    model = Custom(forward, cell=nn.GRU(1, 1, batch_first=True))
    assert audit(model, RISING, BOX).status == "proved"


def rising_net():
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.ELU(), nn.Linear(3, 1))
    for weight in net.parameters():
        weight.data.abs_()
    return net.eval()


@pytest.mark.slow
def test_an_exported_module_is_proved_and_refuted():
    module = exported_module(rising_net(), torch.rand(5, 4))
    assert audit(module, RISING, BOX).method == "structure"
    assert audit(module, Constraints(decreasing=[0]), BOX).status == "refuted"
    with pytest.raises(InputError, match="dynamic_shapes"):
        audit(torch.export.export(rising_net(), (torch.rand(5, 4),)), RISING, BOX)


@pytest.mark.slow
def test_exported_programs_get_no_false_verdict():
    counts, false = tally(range(0, 96, 12), exported=True)
    assert not false and not any("not traced" in outcome for outcome in counts)


@pytest.mark.parametrize("seed", range(12))
def test_a_categorical_calibrator_is_proved_only_if_its_levels_rise(seed, prover_alone):
    choose = random.Random(seed)
    order = sorted(choose.sample(range(4), choose.choice([3, 4])))
    calibrator = CategoricalCalibrator(4, order=[order])
    calibrator.weight.data.uniform_()
    model = Custom(lambda m, x: m.grade(x[:, :1]) + x[:, 1:], grade=calibrator).eval()
    levels = choose.choice([[0, 1, 2, 3], [0, 1, 2, 3], [1, 2], [0, 0.5, 1], [2, 3, 4]])
    domain = Domain([levels[0], 0], [levels[-1], 1], discrete={0: levels})
    verdict = audit(model, RISING, domain, budget=0.2)
    rises = (calibrator(torch.tensor(levels).float()[:, None]).diff(dim=0) >= 0).all()
    assert not verdict.everywhere and (rises or verdict.status == "unknown")
    if set(levels) <= set(order) and len(order) == 4:
        assert verdict.status == "proved"
    assert audit(model, RISING, Domain([0, 0], [3, 1]), budget=0.2).status == "unknown"
