"""Each row is judged by its own outputs, and rounding by what the feature itself does."""

import numpy as np
import pytest
import torch
from awkward import Custom

from monoreg import Constraints, Domain, audit, violation_rates
from monoreg.checks.rounding import row_tolerance

RISING, BOX = Constraints([0]), Domain([0, 0], [1, 1])


def as_module(function):
    return Custom(lambda m, x: function(x))


def as_black_box(function):
    return lambda x: function(torch.tensor(x)).numpy()


def as_float32_inside(function):
    return lambda x: 1.1 * function(torch.tensor(x).float()).double().numpy()


KINDS = [as_module, as_black_box, as_float32_inside]


@pytest.mark.parametrize("kind", KINDS)
def test_huge_outputs_elsewhere_hide_no_rows_fall(kind):
    model = kind(lambda x: (40 * x[:, 1] - 0.2 * x[:, 0]).exp())
    rates = violation_rates(model, RISING, BOX, data=0.1 * torch.rand(50, 2), n=200)
    assert rates["data"].value == rates["random"].value == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_fall_among_the_smallest_outputs_is_refuted(kind):
    model = kind(lambda x: (40 * x[:, 1] + (x[:, 1] - 0.1) * x[:, 0]).exp())
    assert audit(model, RISING, BOX).counterexamples[0].before[1] < 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_a_bend_among_the_smallest_outputs_is_counted(kind):
    model = kind(lambda x: (40 * x[:, 1]).exp() * (2 - x[:, 0] ** 2))
    assert violation_rates(model, Constraints(convex=[0]), BOX, n=200)["random"].value > 0.95


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("link", [lambda z: z, lambda z: (3 * z).exp(), torch.sigmoid])
def test_the_rounding_of_a_flat_row_is_no_violation(kind, link):
    model = kind(lambda x: link((1.1 * x[:, 0] + 2 * x[:, 1] - 1) - 1.1 * x[:, 0]))
    assert violation_rates(model, RISING, BOX, data=torch.rand(300, 2), n=9)["data"].value == 0
    assert audit(model, RISING, BOX, budget=0.1).status != "refuted"


def test_float32_inside_a_model_gets_the_tolerance_of_float32():
    def function(x):
        return (3 * x[:, 1]).exp() + x[:, 0]

    inside, plain = (
        audit(kind(function), RISING, BOX, budget=0.05).tolerance
        for kind in (as_float32_inside, as_module)
    )
    assert inside == pytest.approx(1.1 * plain, rel=0.1)


@pytest.mark.parametrize("other", [1, 1e6, 1e10])
def test_rounding_is_large_if_it_is_large_for_the_feature(other):
    model = as_module(lambda x: (x[:, 0] * 1.1 - x[:, 0] * 1.09) + other * x[:, 1])
    verdict = audit(model, RISING, Domain([1.7e9, 0], [1.7001e9, 1]), budget=60)
    assert verdict.status == "refuted" and "rounding in float32" in str(verdict)


def test_the_tolerance_of_an_array_is_that_of_each_row():
    outputs = np.array([[0.1, 1.1, np.nan], [0.1, 1e6, 0.1]])
    assert row_tolerance(outputs) == pytest.approx([1e-6, 1], rel=1e-4)


def test_rounding_in_the_last_place_is_named_if_it_drowns_a_feature():
    verdict = audit(as_module(lambda x: x[:, 0] + 1e7 * x[:, 1]), RISING, BOX)
    assert verdict.status == "proved" and "of the whole effect of feature 0" in str(verdict)
