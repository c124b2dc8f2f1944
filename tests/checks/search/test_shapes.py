"""Each shape: a function that has it is left alone, and one that lacks it is caught."""

import pytest
import torch
from awkward import Custom
from torch import nn

from monoreg import (
    AdversarialSampler,
    Constraints,
    Domain,
    GradientPenalty,
    MixupSampler,
    Regularized,
    audit,
    violation_rates,
)

BOX = Domain([0, 0, 0], [1, 2, 1])
LEVELS = Domain([0, 0, 0], [1, 2, 1], discrete={0: torch.linspace(0, 1, 9), 1: [0, 0.25, 1, 2]})
# The constraints, a function of two features that has the shape, one that lacks it, and its points.
SHAPES = {
    "convex": (Constraints(convex=[0]), lambda a, b: abs(a - 0.3) * b, lambda a, b: -a * a, 3),
    "concave": (Constraints(concave=[0]), lambda a, b: 3 * a + b, lambda a, b: 2 * a * a + b, 3),
    "valley": (
        Constraints(valley=[0]),
        lambda a, b: abs(a - b / 2) ** 0.5,
        lambda a, b: -4 * (a - 0.5) ** 2,
        3,
    ),
    "peak": (Constraints(peak=[0]), lambda a, b: a**3, lambda a, b: 4 * (a - 0.5) ** 2, 3),
    "slopes": (Constraints(slopes={1: (0.5, 2)}), lambda a, b: 2 * b, lambda a, b: b * b, 2),
    "dominates": (
        Constraints([0], [1], dominates=[(0, 1)]),
        lambda a, b: 2 * a - b,
        lambda a, b: 1.5 * a - b,
        3,
    ),
    "complements": (
        Constraints(complements=[(0, 1)]),
        lambda a, b: a * a - b * b,
        lambda a, b: -a * b,
        4,
    ),
    "where": (
        [Constraints([0], where={1: (1, None)}), Constraints([], [0], where={1: (None, 1)})],
        lambda a, b: a * (b - 1),
        lambda a, b: a * (b - 1.6),
        2,
    ),
    "convex where": (
        Constraints(convex=[0], where={0: (0.5, 1)}),
        lambda a, b: (a - 0.5) ** 3,
        lambda a, b: (a - 0.8) ** 3,
        3,
    ),
}


def on_rows(function):
    return lambda x: function(x[:, 0], x[:, 1])


def module(function):
    return Custom(lambda m, x: m.gain * on_rows(function)(x), gain=nn.Parameter(torch.ones(())))


@pytest.mark.parametrize(("wrap", "domain"), [(module, BOX), (on_rows, BOX), (module, LEVELS)])
@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_counted_and_refuted_only_where_it_is_lacking(name, wrap, domain):
    constraints, has, lacks, n_points = SHAPES[name]
    assert violation_rates(wrap(has), constraints, domain, n=200)["random"].value == 0
    assert violation_rates(wrap(lacks), constraints, domain, n=200)["random"].value > 0.1
    if domain is BOX and wrap is module:
        assert audit(wrap(has), constraints, domain, budget=0.3).status != "refuted"
    worst = audit(wrap(lacks), constraints, domain).counterexamples[0]
    assert worst.rows.shape == (n_points, 3) and domain.contains(worst.rows).all()
    assert on_rows(lacks)(worst.rows).tolist() == pytest.approx(worst.outputs, abs=1e-6)
    assert worst.drop > 0.001


@pytest.mark.parametrize("sampler", [MixupSampler, AdversarialSampler])
@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_penalised_only_where_it_is_lacking(name, sampler):
    constraints, has, lacks, _ = SHAPES[name]
    penalty, x = GradientPenalty(constraints, sampler(BOX, 64)), BOX.uniform(16)
    assert penalty(module(has), x) == penalty.violation(module(has), x) == 0
    assert penalty(module(lacks), x) > 0 and penalty.violation(module(lacks), x) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_the_penalty_lowers_the_rate_tenfold(name):
    constraints, _, lacks, _ = SHAPES[name]
    x, rates = BOX.uniform(128), []
    for weight in (0, 1e4):
        net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(0))
        model = Regularized(net, GradientPenalty(constraints, MixupSampler(BOX, 128)), weight)
        optimizer = torch.optim.Adam(net.parameters(), 0.03, fused=True)
        for _ in range(200):
            optimizer.zero_grad()
            ((net(x) - on_rows(lacks)(x)).square().mean() + model.regularization(x)).backward()
            optimizer.step()
        rates.append(violation_rates(net, constraints, BOX, n=2000)["random"].value)
    assert rates[1] <= rates[0] / 10 and rates[0] > 0.1


def test_rates_of_shapes_equal_the_share_of_the_box():
    constraints = Constraints([1], convex=[0], slopes={1: (None, 3)})
    rate = violation_rates(module(lambda a, b: (a - 0.3) ** 3 + b * b), constraints, BOX)["random"]
    assert rate.by_feature == pytest.approx({0: 0.3, 1: 0.25}, abs=0.02)
    assert rate.by_constraint["the output never falls as feature 1 rises"] == 0
    assert rate.method == "gradient and differences"


def test_a_small_violation_of_complements_in_one_place_is_found():
    def dent(x):
        return x[:, 0] * x[:, 1] * (1 - 1.2 * torch.exp(-30 * (x[:, 2:] - 0.3).square().sum(1)))

    model, box = Custom(lambda m, x: dent(x)), Domain([0] * 7, [1] * 7)
    worst = audit(model, Constraints(complements=[(0, 1)]), box, budget=30).counterexamples[0]
    low, right, up, both = dent(torch.tensor(worst.rows))
    assert both - up < right - low
    assert "feature 0 and feature 1 at (" in str(worst)


@pytest.mark.parametrize("curve", [torch.exp, torch.tanh])
def test_unequal_steps_between_levels_do_not_refute_dominance(curve):
    model, constraints = (
        module(lambda a, b: curve(a + b / 2)),
        Constraints([0, 1], dominates=[(0, 1)]),
    )
    domain = Domain([0, 0, 0], [1, 2, 1], discrete={0: [0, 0.1, 0.7, 1], 1: [0, 0.5, 1.1, 2]})
    assert violation_rates(model, constraints, domain, n=200)["random"].value == 0
    assert audit(model, constraints, domain, budget=0.3).status != "refuted"


@pytest.mark.parametrize("low", [1000, 1000.1])
def test_a_line_is_not_bent_by_a_black_box_that_works_in_float32(low):
    def line(x):
        return (x.astype("float32") - 1000).sum(1)

    constraints = Constraints(convex=[0], concave=[0], slopes={0: (1, 1)})
    domain = Domain([low], [low + 1])
    assert violation_rates(line, constraints, domain, n=50)["random"].value == 0
    assert audit(line, constraints, domain, budget=0.3).status == "unknown"
