"""A false proof is the worst fault that the project can have."""

import random
from collections import Counter

import pytest
import torch
from awkward import Custom, mlp
from torch import nn
from torch.nn import functional as F

from monoreg import Constraints, Domain, audit
from monoreg.checks.search.monotone import Search
from monoreg.graph.activations import ACTIVATIONS as TABLE
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.values import value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.tracing.capture import capture
from monoreg.layers import LinearEmbedding
from monoreg.models import MLP
from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

RISING, BOX = Constraints([0]), Domain([-1] * 4, [1] * 4)
ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.LogSigmoid, nn.Hardtanh),
    *(nn.Hardswish, nn.Hardsigmoid, lambda: nn.GELU("tanh"), lambda: nn.LeakyReLU(-0.5)),
]


@pytest.fixture
def prover_alone(monkeypatch):
    """No counterexample is kept, so the search cannot cover up for the prover."""
    monkeypatch.setattr(Search, "_keep", lambda *_: None)
    monkeypatch.setattr(Search, "round", lambda *_: None)


def random_net(seed):
    """Two inputs, with a skip connection whose slope leaves about half the nets monotone."""
    torch.manual_seed(seed)
    choose = random.Random(seed)
    norm = nn.BatchNorm1d(5)
    norm(3 * torch.randn(8, 5))
    norm.weight.data.normal_()
    first = nn.Sequential(nn.Linear(2, 5), ACTIVATIONS[seed % len(ACTIVATIONS)](), nn.Dropout())
    second = nn.Sequential(nn.Linear(5, 5), norm, choose.choice(ACTIVATIONS)())
    join = choose.choice([torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum])
    lean = choose.uniform(0, 1.5)

    def forward(m, x):
        hidden = m.first(3 * x)
        return m.head(join(hidden, m.second(hidden))) + lean * x[:, :1]

    return Custom(forward, first=first, second=second, head=nn.Linear(5, 1)).double().eval()


def grid_slopes(model, low, high, size):
    """The slope along feature 0 of each step of a grid."""
    axes = [torch.linspace(a, b, size, dtype=torch.float64) for a, b in zip(low, high, strict=True)]
    with torch.no_grad():
        return model(torch.cartesian_prod(*axes)).view(size, size).diff(dim=0) / axes[0].diff()[0]


@pytest.mark.slow
def test_verdicts_agree_with_brute_force_on_random_nets(prover_alone):
    tally = Counter()
    for seed in range(120):
        model = random_net(seed)
        monotone = bool(grid_slopes(model, [-1, -1], [1, 1], 150).min() >= -1e-9)
        verdict = audit(model, RISING, Domain([-1, -1], [1, 1]), budget=2 if monotone else 0.1)
        tally[monotone, verdict.status] += 1
    assert tally[False, "proved"] == 0
    assert tally[False, "unknown"] > 30
    assert tally[True, "proved"] > max(30, 2 * tally[True, "unknown"])


@pytest.mark.parametrize("seed", range(40))
def test_slope_bounds_hold_on_boxes_of_every_size(seed):
    model = random_net(seed)
    with Probe(model, Claims(RISING, Domain([-1, -1], [1, 1]))) as probe, torch.no_grad():
        graph = capture(probe)
        for size in (3, 0.3, 0.03, 0.003):
            low = torch.randn(1, 2).double()
            bounds = gradient_bounds(
                graph, value_bounds(graph, Interval(low, low + size), SLACK), SLACK
            )[graph.input]
            slopes = grid_slopes(model, low[0], low[0] + size, 30)
            assert bounds.low[0, 0, 0] - 1e-7 <= slopes.min()
            assert slopes.max() <= bounds.high[0, 0, 0] + 1e-7


@pytest.mark.parametrize("name", TABLE)
def test_each_activation_has_the_slope_extrema_and_inflections_that_it_states(name):
    activation = TABLE[name]
    x = torch.linspace(-12, 12, 24_000, dtype=torch.float64, requires_grad=True)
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
