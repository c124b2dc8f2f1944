"""A proof needs each operation to be defined and in range, and each row to stand alone."""

import pytest
import torch
from awkward import Custom
from torch import nn
from torch.nn import functional as F

from monoreg import Constrained, Constraints, Domain, audit

RISING, BOX = Constraints([0]), Domain([0] * 13, [1] * 13)


def beside_a_branch(function, lowest):
    """`x0 + function(s)`, where s reaches `lowest` only in one corner of twelve dimensions."""
    signs = torch.tensor([1.0, -1] * 6)
    return Custom(lambda m, x: x[:, 0] + function(x[:, 1:] @ signs + 6 + lowest))


UNDEFINED_BELOW_0 = {
    "log": torch.log,
    "sqrt": torch.sqrt,
    "power": lambda s: s**0.3,
    "division": lambda s: 1 / s,
    "exp": lambda s: (88 - 10 * s).exp() * 1e-30,
    "inside what is not traced": lambda s: s.log().sin(),
    "acos": lambda s: (1 - s / 20).acos(),
    "traced exponent": lambda s: s ** (s / 9).sigmoid(),
    "xlogy": lambda s: torch.xlogy(2, s),
    "special": lambda s: torch.special.log1p(s - 1),
    "remainder": lambda s: torch.remainder(s + 1, s),
    "times 0": lambda s: 0 * s.sqrt(),
    "int32": lambda s: ((21 - 10 * s).relu().int() * 100_000_000).float(),
}


@pytest.mark.parametrize("name", UNDEFINED_BELOW_0)
def test_an_operation_that_fails_in_one_corner_of_the_box_stops_a_proof(name, prover_alone):
    verdict = audit(beside_a_branch(UNDEFINED_BELOW_0[name], -0.3), RISING, BOX)
    assert verdict.status == "unknown" and "NaN or an overflow" in str(verdict)
    verdict = audit(beside_a_branch(UNDEFINED_BELOW_0[name], 0.3), RISING, BOX)
    assert (verdict.status, verdict.everywhere) == ("proved", False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 - x[:, 1]).sqrt(),
        lambda x: ((x[:, 1:2] - 0.5) ** torch.arange(3.0)).sum(1),
        lambda x: 1 / (x[:, 1] - 2),
        lambda x: (x - 0.5 * torch.eye(13)[1]).sqrt()[:, 2],
        lambda x: (x[:, 1] * x[:, 1] - x[:, 1] + 0.3).log(),
        lambda x: F.softplus(x[:, 1].cos()).log(),
    ],
)
def test_what_is_defined_on_the_whole_box_is_proved(function, prover_alone):
    assert audit(Custom(lambda m, x: x[:, 0] + function(x)), RISING, BOX).status == "proved"


def test_a_logarithm_of_what_is_not_traced_may_be_undefined(prover_alone):
    model = Custom(lambda m, x: x[:, 0] + (x[:, 1].sinh() + 5).log())
    assert "takes log of a value that may be 0 or less" in str(audit(model, RISING, BOX))


@pytest.mark.parametrize(
    ("function", "everywhere"),
    [
        (lambda x: (x.int() * 1000).float(), False),
        (lambda x: x.long().float(), False),
        (torch.exp, False),
        (lambda x: (x.clamp(0, 1).int() * 1000).float(), True),
        (lambda x: x.tanh().exp(), True),
        (lambda x: 3 * x.relu(), True),
    ],
)
def test_a_proof_holds_everywhere_only_if_nothing_can_overflow(function, everywhere, prover_alone):
    verdict = audit(Custom(lambda m, x: function(x)), RISING, Domain([0], [1]))
    assert (verdict.status, verdict.everywhere) == ("proved", everywhere)


def test_a_deep_free_branch_is_trusted_unless_a_search_makes_it_overflow(prover_alone):
    layers = [each for _ in range(12) for each in (nn.Linear(64, 64), nn.ReLU())]
    branch = nn.Sequential(nn.Linear(12, 64), *layers, nn.Linear(64, 1))
    gated = Custom(lambda m, x: x[:, :1] * m.branch(x[:, 1:]).exp(), branch=branch)
    verdict = audit(gated, RISING, BOX)
    assert (verdict.status, verdict.everywhere) == ("proved", False)
    assert "too deep to bound" in str(verdict)
    overflows = beside_a_branch(lambda s: ((88 - 10 * s[:, None]) @ torch.ones(1)).exp(), -0.3)
    assert audit(overflows, RISING, BOX).status == "unknown"


def along_the_batch(layer):
    return Custom(lambda m, x: m.layer(x[:, None, :2])[0][:, 0, :1], layer=layer)


MIXING = {
    "lstm": lambda: along_the_batch(nn.LSTM(2, 4)),
    "later rows": lambda: Custom(lambda m, x: x[:, :1].flip(0).cumsum(0).flip(0)),
    "softmax": lambda: Custom(lambda m, x: x[:, 1:2].softmax(0)),
    "slightly": lambda: Custom(lambda m, x: x[:, 1:2] + 1e-4 * x[:, 1:2].mean(0)),
    "batch size": lambda: Custom(lambda m, x: x[:, 1:2] / x.shape[0]),
    "attention": lambda: Custom(
        lambda m, x: m.layer(x[:, None, :4])[:, 0, :1], layer=nn.TransformerEncoderLayer(4, 1, 4)
    ),
}


@pytest.mark.parametrize("as_backbone", [False, True])
@pytest.mark.parametrize("name", MIXING)
def test_a_part_that_mixes_the_rows_of_a_batch_stops_a_proof(name, as_backbone, prover_alone):
    model = Custom(lambda m, x: x[:, :1] + m.part(x[:, 1:]), part=MIXING[name]())
    if as_backbone:
        model = Constrained(MIXING[name](), RISING, BOX, width=1, hidden=4)
    verdict = audit(model, RISING, BOX)
    assert verdict.status == "unknown"
    assert "other rows of its batch" in str(verdict) and "batch_first" in str(verdict)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rounding_that_depends_on_the_batch_size_is_no_mixing(dtype, prover_alone):
    layers = nn.Linear(12, 256), nn.LayerNorm(256), nn.Linear(256, 256), nn.Linear(256, 1)
    model = Custom(lambda m, x: x[:, :1] + m.part(x[:, 1:]), part=nn.Sequential(*layers))
    assert audit(model.to(dtype), RISING, BOX).status == "proved"
