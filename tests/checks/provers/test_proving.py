"""A false proof is the worst fault that the project can have."""

import random

import pytest
import torch
from awkward import Custom, mlp
from random_programs import DOMAIN, OPERATIONS, Program, on_grid, tally
from torch import nn
from torch.nn import functional as F

from monoreg import Constraints, Domain, audit
from monoreg.graph.activations import ACTIVATIONS, power
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.tangents import mixed_slopes, tangent_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.tracing.capture import capture
from monoreg.layers import LinearEmbedding
from monoreg.models import MLP
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

RISING, BOX = Constraints([0]), Domain([-1] * 4, [1] * 4)
TABLE = ACTIVATIONS | {f"pow {p}": power(p) for p in (2, 3, 4)}


@pytest.mark.slow
def test_random_programs_get_no_false_proof_and_no_false_counterexample():
    counts, false = tally(range(1, len(OPERATIONS) + 1))
    assert not false and not any("not traced" in outcome for outcome in counts)
    assert counts["holds on the grid, proved"] > 2 * counts["holds on the grid, unknown"]
    assert counts["fails on the grid, refuted"] > 15


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_proved_where_it_is_plainly_monotone(name, prover_alone):
    def forward(m, x):
        return OPERATIONS[name](x[:, :4], m.w, x[:, 4:]) @ m.w[0]

    model = Custom(forward, w=nn.Parameter(torch.rand(4, 4) + 0.05)).double()
    domain = Domain([0.2] * 4 + [-1, 0], [0.7] * 4 + [1, 2], discrete={5: [0, 1, 2]})
    verdict = audit(model, RISING, domain)
    assert verdict.status == "proved", str(verdict)


@pytest.mark.parametrize("seed", range(len(OPERATIONS)))
def test_all_bounds_hold_on_boxes_of_every_size(seed):
    model = Program(seed)
    with Probe(model, Claims(RISING, DOMAIN)) as probe, torch.no_grad():
        graph, outputs = capture(probe, DOMAIN.uniform(4).double()), on_grid(model)
        start, size = torch.randint(20, (3, 3)), torch.tensor([[20], [4], [1]])
        start[:, 2] %= 3
        ends = start, start + size * torch.tensor([5, 1, 0])
        boxes = Interval(*(e / torch.tensor([100, 20, 1.0]).double() + DOMAIN.low for e in ends))
        values, along = linear_bounds(graph, boxes.widened(1e-15))[0], torch.eye(1, 3).double()
        gradients = gradient_bounds(graph, values, SLACK)
        tangents = tangent_bounds(graph, values, along)[graph.scores]
        mixed = mixed_slopes(graph, values, gradients, along, torch.tensor([0]))[0]
    for box, (first, last) in enumerate(zip(*ends, strict=True)):
        y = outputs[first[0] : last[0] + 1, first[1] : last[1] + 1, first[2]]
        slopes, (low, high) = 100 * y.diff(dim=0), values[graph.scores]
        assert low[box] - 1e-9 <= y.min() and y.max() <= high[box] + 1e-9
        for low, high in (gradients[graph.input], tangents):
            assert low[box, 0, 0] - 1e-7 <= slopes.min() and slopes.max() <= high[box, 0, 0] + 1e-7
        assert mixed[box] - 1e-7 <= slopes.min()


@pytest.mark.parametrize("name", TABLE)
def test_each_activation_has_the_slope_extrema_and_inflections_that_it_states(name):
    activation = TABLE[name]
    x = torch.linspace(-12, 12, 24_000, dtype=torch.float64)
    x = x[x > activation.start].requires_grad_()
    torch.testing.assert_close(
        activation.slope(x), torch.autograd.grad(activation.value(x).sum(), x)[0]
    )
    for function, breaks in (
        (activation.value, activation.extrema),
        (activation.slope, activation.inflections),
    ):
        piece = torch.bucketize(x.detach(), torch.tensor(breaks).double())
        for number in piece.unique():
            steps = function(x.detach()[piece == number]).diff()
            assert (steps > -1e-13).all() or (steps < 1e-13).all()


def rising_net():
    model = mlp(nn.ReLU())
    for layer in (model[0], model[2]):
        layer.weight.data.abs_()
    return model


def test_a_proof_says_how_and_where():
    verdict = audit(rising_net(), RISING, BOX)
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "structure", True)
    bowl, half = Custom(lambda m, x: x[:, :1].square()), Domain([0.1], [1])
    verdict = audit(bowl, RISING, half, data=[[0.5], [-1.0]])
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "bounds", False)
    assert "from 0.1 to 1" in str(verdict)
    assert "1 of the given rows lies outside the box, where the proof does not" in str(verdict)


def test_a_net_that_clips_to_the_box_is_proved_everywhere():
    domain = Domain([0.1], [1])
    model = MLP(RISING, domain, hidden=[2])
    first, _, last = model.layers
    first.weight.data, first.bias.data = torch.ones(2, 1), torch.tensor([1.0, -0.5])
    last.weight.data = torch.tensor([[2.0, -1]])
    verdict = audit(model, RISING, domain)
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "bounds", True)


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


class NegatedEmbedding(LinearEmbedding):
    def _evaluate(self, columns, weight):
        return -super()._evaluate(columns, weight)


class Flip(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: -x)
    backward = staticmethod(lambda ctx, grad: grad)


def changed(change):
    model = rising_net()
    change(model)
    return model


def around(function):
    return lambda: Custom(function, net=rising_net())


def late(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.net(x if m.calls < 1000 else -x)


def through_a_view(m, x):
    x = x * 1
    x[:, :1].neg_()
    return m.net(x)


def swallowing(m, x):
    try:
        return m.net(x.sin() * -1)
    except Exception:
        return m.net(x)


def assigning(m, x):
    x = x.clone()
    x[:, 0] = -x[:, 0]
    return m.net(x)


TRAPS = {
    "hook": lambda: changed(lambda m: m[2].register_forward_hook(lambda _, x, y: -y)),
    "pre-hook": lambda: changed(lambda m: m.register_forward_pre_hook(lambda _, x: -x[0])),
    "patched forward": lambda: changed(lambda m: setattr(m[1], "forward", lambda x: -x)),
    "overridden layer": lambda: changed(lambda m: setattr(m[2], "__class__", Negated)),
    "overridden layer of ours": lambda: NegatedEmbedding(4, 1, 1),
    "parametrization": lambda: changed(
        lambda m: nn.utils.parametrize.register_parametrization(
            m[2], "weight", Custom(lambda _, w: -w)
        )
    ),
    "nan weight": lambda: changed(lambda m: m[0].weight.data[0].fill_(torch.nan)),
    "unknown operation": around(lambda m, x: m.net(torch.cos(9 * x))),
    "autograd function": around(lambda m, x: m.net(Flip.apply(x))),
    "numpy": around(lambda m, x: m.net(torch.from_numpy(-x.detach().numpy()))),
    "data attribute": around(lambda m, x: m.net(x - 2 * x.data)),
    "branch on values": around(lambda m, x: m.net(-x if x.max() == 0.123 else x)),
    "mask on values": around(lambda m, x: m.net(torch.where(x == 0.123, -x, x))),
    "branch on batch size": around(lambda m, x: m.net(-x if x.shape[0] == 777 else x)),
    "branch on length": around(lambda m, x: m.net(-x if len(x) == 777 else x)),
    "branch on grad mode": around(lambda m, x: m.net(-x if torch.is_grad_enabled() else x)),
    "branch on type": around(lambda m, x: m.net(-x if type(x) is torch.Tensor else x)),
    "batch statistics": around(lambda m, x: m.net(x - 2 * x.mean(0))),
    "random": around(lambda m, x: m.net(-x if random.random() < 1e-9 else x)),
    "dropout left on": around(lambda m, x: F.dropout(m.net(x), 0.01)),
    "hidden state": around(late),
    "write through a view": around(through_a_view),
    "assignment": around(assigning),
    "swallowed error": around(swallowing),
    "softmax": around(lambda m, x: (-x).softmax(1)[:, :1]),
    "low softplus threshold": around(lambda m, x: F.softplus(x[:, :1], threshold=0.5)),
    "threshold": around(lambda m, x: F.threshold(x[:, :1], 0, 1)),
    "division": around(lambda m, x: -1 / x[:, :1]),
    "small power of a free branch": around(
        lambda m, x: x[:, :1] * (11 - x[:, 1:2].tan().abs() ** 0.01)
    ),
    "indices of a maximum": around(lambda m, x: m.net(x) - x.max(1, keepdim=True)[1]),
    "indices of a sort": around(lambda m, x: x.gather(1, x.sort(1).indices)[:, :1]),
    "sum of booleans": around(
        lambda m, x: ((x > 0) + (x > 0.5)).float()[:, 0] - (x[:, 0] > 0.5) * 0.5
    ),
    "integer division": around(lambda m, x: x[:, 0].long() // 2 - x[:, 0].long() / 2),
}


@pytest.mark.parametrize("name", TRAPS)
def test_what_is_not_fully_accounted_for_gives_no_proof(name, prover_alone):
    verdict = audit(TRAPS[name](), RISING, BOX, budget=0.2)
    assert verdict.status == "unknown"
    assert verdict.obstacles


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.net(x.view(x.shape[0], -1)).squeeze(-1),
        lambda m, x: m.net(F.relu(x * 2, inplace=True)).sigmoid() + x[:, 0:1] / 3,
        lambda m, x: m.net(torch.cat([x[:, :2], -x[:, 2:].abs()], dim=1)),
        lambda m, x: torch.stack([m.net(x), x[:, :1]], 1).amax(1),
        lambda m, x: 1 - (-m.net(x)).exp(),
    ],
)
def test_hand_written_passes_are_followed(function):
    assert audit(around(function)(), RISING, BOX).status == "proved"
