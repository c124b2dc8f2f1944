"""A verdict says what it covers, and nothing that the caller passed is dropped."""

from functools import partial

import pytest
import torch
from awkward import Custom, mlp
from torch import nn
from torch.nn import functional as F

from monoreg import Constrained, Constraints, Domain, InputError, audit
from monoreg.checks.conclusion import conclude
from monoreg.checks.findings import Cause, Examination, Finding, Obstacle
from monoreg.checks.modules import decision
from monoreg.checks.provers.bounds import by_bounds
from monoreg.models import MLP
from monoreg.spec.claims import Claim

RISING, LINE = Constraints([0]), Domain([0], [1])


def signed_by_level():
    table = nn.Embedding.from_pretrained(torch.tensor([[1.0], [-1.0]]))
    return Custom(lambda m, x, level: x[:, :1] * m.table(level), table=table)


@pytest.mark.parametrize(
    "given", [{"args": (torch.tensor([0]),)}, {"kwargs": {"level": torch.tensor([0])}}]
)
def test_a_proof_for_given_arguments_is_limited_to_them(given):
    verdict = audit(signed_by_level(), RISING, LINE, **given)
    assert (verdict.status, verdict.arguments, verdict.everywhere) == ("proved", "given", False)
    assert "limited to the further arguments" in str(verdict)
    assert "every input" not in str(verdict)
    assert audit(signed_by_level(), RISING, LINE, args=(torch.tensor([1]),)).status == "refuted"


def test_a_tensor_in_place_of_the_tuple_of_arguments_is_refused():
    with pytest.raises(InputError, match=r"args=\(value,\)"):
        audit(signed_by_level(), RISING, LINE, args=torch.tensor([0]))


@pytest.mark.parametrize("constrained", [[0], [0, 1]])
def test_a_feature_with_one_level_is_not_proved_beyond_it(constrained):
    domain = Domain([0, 0.1], [1, 1], discrete={0: [0.5]})

    def forward(m, x):
        x = x.clamp(domain.low.float(), domain.high.float())
        return x[:, 1].square() - x[:, 0]

    verdict = audit(Custom(forward), Constraints(constrained), domain)
    assert (verdict.status, verdict.everywhere) == ("proved", False)
    assert ("feature 0", "at 0.5") in [(row[0], row[-1]) for row in verdict.summary().table]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_verdict_names_its_dtype(dtype):
    model = MLP(RISING, LINE, hidden=[2]).to(dtype)
    name = str(dtype).removeprefix("torch.")
    verdict = audit(model, RISING, LINE, budget=1)
    assert verdict.dtype == name and f"called in {name}" in str(verdict)


@pytest.mark.parametrize(
    ("function", "dtype", "high", "proved"),
    [
        (F.softplus, torch.float64, 21, False),
        (F.softplus, torch.float64, 19.5, True),
        (F.softplus, torch.float32, 21, True),
        (lambda x: F.softplus(x, threshold=40), torch.float64, 50, True),
        (lambda x: F.softplus(x, beta=2), torch.float64, 11, False),
        (lambda x: F.softplus(-x, beta=-1).neg(), torch.float64, 21, False),
        (lambda x: F.softplus(x.double()), torch.float32, 21, False),
        (lambda x: F.softplus(x * torch.ones(1).double()), torch.float32, 21, False),
    ],
)
def test_the_jump_of_softplus_stops_a_proof_where_the_dtype_shows_it(function, dtype, high, proved):
    model = Custom(lambda m, x: function(x), unused=nn.Linear(1, 1)).to(dtype)
    verdict = audit(model, RISING, Domain([5], [high]), tolerance=0, budget=0.5)
    assert (verdict.status == "proved") == proved


@pytest.mark.parametrize("activation", [nn.ELU(), nn.ELU(2), nn.CELU(), nn.CELU(-1), nn.SELU()])
def test_exponential_linear_units_are_proved(activation):
    model = mlp(activation, inputs=1)
    for weight in model.parameters():
        weight.data.abs_()
    assert audit(model, RISING, LINE).method == "structure"


@pytest.mark.parametrize(
    "function", [lambda x: x - 0.5 * F.celu(x, alpha=-1), lambda x: F.elu(x, alpha=-0.01)]
)
def test_a_negative_alpha_is_followed_as_torch_computes_it(function):
    model = Custom(lambda m, x: function(x))
    verdict = audit(model, RISING, Domain([-0.72], [0.5]), tolerance=1, budget=0.3)
    assert verdict.status == "unknown"


@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_sparse_buffer_is_read(sparse):
    model = Custom(lambda m, x: (x @ m.matrix).sum(1))
    model.register_buffer("matrix", sparse(torch.eye(2)))
    assert audit(model, RISING, Domain([0, 0], [1, 1])).status == "proved"


def test_per_row_arguments_are_all_covered():
    table = nn.Embedding.from_pretrained(torch.tensor([[1.0], [-1], [2]]))
    model, x = Custom(lambda m, x, level: x * m.table(level), table=table), torch.rand(4, 1)
    verdict = audit(model, RISING, LINE, data=x, args=(torch.tensor([0, 2, 2, 0]),))
    assert (verdict.status, verdict.arguments) == ("proved", "given")
    assert (
        audit(model, RISING, LINE, data=x, args=(torch.tensor([0, 2, 1, 0]),)).status == "refuted"
    )


def test_a_proof_that_does_not_rest_on_the_arguments_says_so():
    model = Custom(lambda m, x, level: x + m.table(level), table=nn.Embedding(3, 1))
    verdict = audit(model, RISING, LINE, args=(torch.tensor([0]),))
    assert (verdict.status, verdict.arguments, verdict.everywhere) == ("proved", "any", True)


@pytest.mark.parametrize("rows", [3, 4, 32])
def test_a_shared_argument_gives_one_verdict_whatever_the_number_of_rows(rows):
    model, x = Custom(lambda m, x, mask: (x @ mask).sum(1)), torch.rand(rows, 4)
    domain, mask = Domain([0] * 4, [1] * 4), torch.ones(4, 4).tril()
    assert audit(model, RISING, domain, data=x, args=(mask,)).status == "proved"
    assert audit(model, RISING, domain, data=x, args=(-mask,)).status == "refuted"


def with_timestamp(start):
    """Monotone in exact arithmetic, as the second unit is the weaker."""
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))
    weight = torch.tensor([[1.0, 1e-3], [0.9, 1.001e-3]])
    model[0].weight.data, model[0].bias.data = weight, 100 - weight[:, 1] * start
    model[2].weight.data = torch.tensor([[1.0, -1]])
    return model, Domain([0, start], [1, start + 86400])


def test_falls_by_rounding_are_reported_with_their_cause():
    model, domain = with_timestamp(1.7e9)
    verdict = audit(model, RISING, domain)
    assert verdict.status == "refuted"
    assert "rounding in float32" in str(verdict) and "Feature 1 lies far from 0" in str(verdict)
    worst = verdict.counterexamples[0]
    assert model(torch.tensor(worst.before)[None]) > model(torch.tensor(worst.after)[None])
    assert audit(model.double(), RISING, domain).status == "proved"


def test_coarse_rounding_is_mentioned_even_if_nothing_falls():
    verdict = audit(Custom(lambda m, x: x + 1e6), RISING, LINE)
    assert verdict.status == "proved" and "Rounding in float32 moves the output" in str(verdict)
    assert "Rounding" not in str(audit(Custom(lambda m, x: x + 1), RISING, LINE))


def test_batch_norm_without_running_statistics_gets_a_verdict():
    model = mlp(nn.BatchNorm1d(8, track_running_stats=False), inputs=1)
    model[0].weight.data.abs_(), model[2].weight.data.fill_(-1)
    verdict = audit(model, RISING, LINE)
    assert verdict.status == "refuted" and "statistics of each batch" in str(verdict)


@pytest.fixture
def little_work(monkeypatch):
    """One round of search and a few hundred boxes, so that the clock decides nothing."""
    monkeypatch.setattr(decision, "_ROUNDS_A_SECOND", 0.01)
    monkeypatch.setattr(decision, "SLOW", [partial(by_bounds, work_a_second=2e5)])


def test_unknown_says_what_stood_in_the_way_for_which_feature_and_what_to_do(little_work):
    square = Domain([0, 0], [1, 1])
    model = Custom(lambda m, x: x[:, 0].sin() + x[:, 1])
    text = str(audit(model, Constraints([0, 1]), square))
    assert "uses sin" in text and "`Constrained`" in text
    model = Custom(lambda m, x: x[:, 0] - x[:, 0].tanh() + x[:, 1])
    verdict = audit(model, Constraints([0, 1]), square)
    assert verdict.by_feature == {0: "unknown", 1: "proved"} and 0.9 < verdict.share[0] < 1
    assert "% of the box for feature 0" in str(verdict) and "larger budget" in str(verdict)


def test_a_feature_that_overlaps_an_unproved_one_is_not_proved(little_work):
    model = Custom(lambda m, x: x["h"].sum(1) - x["h"][:, 1].tanh())
    domain = Domain({"h": torch.zeros(2)}, {"h": torch.ones(2)})
    verdict = audit(model, Constraints(["h", ("h", 1)]), domain)
    assert set(verdict.by_feature.values()) == {"unknown"}


def test_a_refuted_verdict_offers_a_real_row_and_names_repair():
    model, x = Custom(lambda m, x: x[:, 0] * (0.2 - x[:, 1])), 0.5 * torch.rand(40, 2)
    x[0] = 2  # It lies outside the box, and still counts for the positions of the others.
    verdict = audit(model, RISING, Domain([0, 0], [1, 1]), data=x)
    real, falls = verdict.from_data, (1 - x[1:, 0]) * (x[1:, 1] - 0.2)
    assert real.row == 1 + falls.argmax() and real.drop == pytest.approx(
        float(falls.max()), rel=1e-5
    )
    assert real.before.tolist() == x[real.row].tolist() and real.after[1] == real.before[1]
    assert verdict.counterexamples[0].drop > real.drop
    assert f"From row {real.row} of the data" in str(verdict) and "`repair`" in str(verdict)
    assert audit(model, RISING, Domain([0, 0], [1, 1])).from_data is None


@pytest.mark.parametrize(
    ("function", "flat"),
    [
        (lambda x: (x.sum(1) - 5).relu() + 0.3, ("a", "b")),
        (lambda x: 0 * x[:, 0] + x[:, 1], ("a",)),
        (lambda x: 1e-9 * x.sum(1), ()),
        (lambda x: x[:, 0] + 1e9 * x[:, 1], ()),
    ],
)
def test_each_feature_along_which_the_model_is_flat_is_named(function, flat):
    domain = Domain([0, 0], [1, 1], names="ab")
    verdict = audit(Custom(lambda m, x: function(x)), Constraints(["a", "b"]), domain)
    assert (verdict.status, verdict.flat) == ("proved", flat)
    assert ("flat along 'a'" in str(verdict)) == bool(flat)


def test_a_budget_that_is_spent_at_once_still_buys_a_search_and_a_proof_by_structure():
    last_falls = audit(
        lambda x: x[:, :-1].sum(1) - x[:, -1],
        Constraints(range(40)),
        Domain([0] * 40, [1] * 40),
        budget=1e-9,
    )
    assert last_falls.counterexamples[0].feature == 39
    rules = Constraints([0], concave=[0])
    model = Constrained(nn.Linear(1, 2), rules, LINE, width=2, hidden=4)
    assert audit(model, rules, LINE, budget=1e-9).status == "proved"


def test_a_refuted_finding_needs_a_counterexample():
    with pytest.raises(ValueError, match="counterexamples"):
        Finding(Claim(0, 1), "refuted")


def test_advice_follows_the_cause_of_an_obstacle_and_not_its_words():
    late = Obstacle(Cause.OUT_OF_TIME, "a step is not understood", per_feature=True)
    findings = [Finding(Claim(name, 1), "unknown", obstacles=(late,)) for name in "ab"]
    findings.append(Finding(Claim("c", -1), "proved", "trees"))
    verdict = conclude(Examination(tuple(findings), box={}))
    assert verdict.by_feature == {"a": "unknown", "b": "unknown", "c": "proved"}
    assert verdict.obstacles == ("along 'a' and 'b', a step is not understood",)
    assert verdict.advice == ("A larger budget may decide it.",)
