"""Shapes beyond direction are proved where they plainly hold, and never where they do not."""

import pytest
import torch
from awkward import Custom
from torch.nn import functional as F

from monoreg import Constraints as C
from monoreg import Domain, audit

BOX = Domain([-1, -1], [1, 1])
# A function, a shape that it has, and a near one that it lacks.
CASES = {
    "slopes": (
        lambda a, b: 2 * a + b * a.tanh(),
        C(slopes={0: (0.9, 3.1)}),
        C(slopes={0: (1.1, None)}),
    ),
    "clipped slopes": (
        lambda a, b: a.clamp(-0.5, 2),
        C(slopes={0: (0, 2)}),
        C(slopes={0: (0.5, 2)}),
    ),
    "where": (lambda a, b: a * b, C([0], where={1: (0, None)}), C([0], where={1: (-0.01, None)})),
    "list": (
        lambda a, b: a.abs(),
        [C([0], where={0: (0, 1)}), C(decreasing=[0], where={0: (-1, 0)})],
        [C([0], where={0: (0, 1)}), C(decreasing=[0], where={0: (-1, 0.1)})],
    ),
    "dominates": (
        lambda a, b: (2 * a + b).tanh(),
        C([0, 1], dominates=[(0, 1)]),
        C([0, 1], dominates=[(1, 0)]),
    ),
    "convex": (lambda a, b: F.softplus(a * b + a.relu()) + a * a, C(convex=[0]), C(concave=[0])),
    "maximum": (lambda a, b: torch.maximum(a, b - 2 * a), C(convex=[0]), C(concave=[0])),
    "concave": (lambda a, b: (a + 2).log() + a.clamp(max=0.5), C(concave=[0]), C(convex=[0])),
    "convex in part": (lambda a, b: a.tanh(), C(convex=[0], where={0: (None, 0)}), C(convex=[0])),
    "complements": (lambda a, b: (a + b).exp() + a * b, C(complements=[(0, 1)]), C(concave=[0])),
    "substitutes": (lambda a, b: (a - b).relu(), C(convex=[0, 1]), C(complements=[(0, 1)])),
    "valley": (lambda a, b: (a - b).abs().tanh(), C(valley=[0]), C(peak=[0])),
    "peak": (lambda a, b: (-a.square()).exp(), C(peak=[0]), C(concave=[0])),
    "two valleys": (
        lambda a, b: (a.abs() - 0.5).abs(),
        C(valley=[0], where={0: (0, 1)}),
        C(valley=[0]),
    ),
}


def module(function):
    return Custom(lambda m, x: function(*x.unbind(1)))


@pytest.mark.parametrize("name", CASES)
def test_only_the_shape_that_holds_is_proved(name, prover_alone):
    function, has, lacks = CASES[name]
    assert audit(module(function), has, BOX).status == "proved"
    assert audit(module(function), lacks, BOX, budget=0.2).status == "unknown"


def test_a_refuted_shape_is_named_beside_the_one_that_is_proved():
    verdict = audit(module(lambda a, b: a.tanh() + b), C([1], convex=[0]), BOX)
    assert verdict.by_feature == {1: "proved", 0: "refuted"}
    assert "it is not true that the output is convex in feature 0" in str(verdict)


def test_a_shape_on_part_of_the_domain_is_not_said_to_hold_everywhere():
    verdict = audit(module(torch.add), C([0], where={1: (0, 1)}), BOX)
    assert (verdict.status, verdict.everywhere) == ("proved", False)
