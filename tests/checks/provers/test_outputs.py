"""`bounds` and `anchors` are counted, refuted and proved, and so are a guarantee's `slopes`."""

import pytest
import torch
from awkward import Custom
from torch import nn
from torch.nn import functional as F

from monoreg import Constrained, Domain, audit, violation_rates
from monoreg import Constraints as C

BOX = Domain([0.5, -1], [2, 1])
# A function of (t, z), a limit that it keeps, and a near one that it breaks.
CASES = {
    "probability": (lambda t, z: 1 - (9 * t * z).sigmoid(), C(bounds=(0, 1)), C(bounds=(0, 0.99))),
    "price": (lambda t, z: F.softplus(z.sin() - t), C(bounds=(0, None)), C(bounds=(0.1, None))),
    "split": (lambda t, z: z * z - z, C(bounds=(-0.26, 2.1)), C(bounds=(-0.249, None))),
    "where": (lambda t, z: t * z, C(bounds=(0, 2.1), where={1: (0, 1)}), C(bounds=(-1.9, 3))),
    "hazard": (lambda t, z: t * z.exp(), C(anchors={0: (0, 0)}), C(anchors={0: (0.01, 0)})),
    "survival": (
        lambda t, z: (-t * z.square()).exp(),
        C(anchors={0: (0, 1)}, bounds=(0, 1)),
        C(anchors={0: (1, 1)}),
    ),
}


def module(function):
    return Custom(lambda m, x: function(*x.unbind(1)))


@pytest.mark.parametrize("name", CASES)
def test_a_limit_is_proved_if_it_holds_and_refuted_if_not(name):
    function, kept, broken = CASES[name]
    model = module(function)
    assert audit(model, kept, BOX, budget=60).status == "proved"
    assert violation_rates(model, kept, BOX, n=500)["random"].value == 0
    worst = audit(model, broken, BOX, budget=60).counterexamples[0]
    low, high = worst.shape.bounds
    (output,) = model(torch.tensor(worst.rows)).tolist()
    assert output < low or output > high
    assert worst.shape.describe() in str(worst)


@pytest.mark.parametrize("name", CASES)
def test_a_limit_that_is_broken_is_never_proved(name, prover_alone):
    function, _, broken = CASES[name]
    assert audit(module(function), broken, BOX, budget=0.2).status == "unknown"


def test_the_rate_of_a_bound_is_the_share_of_outputs_beyond_it():
    rates = violation_rates(lambda x: x[:, 1], C(bounds=(-0.5, None)), BOX, n=4000)
    assert rates["random"].by_constraint == {
        "the output is at least -0.5": pytest.approx(0.25, 0.1)
    }


CALL = {"convex": [0], "slopes": {0: (-1, 0)}, "bounds": (0, 1), "anchors": {0: (0.1, 1)}}


def call_price():
    return Constrained(nn.Linear(2, 4), C(**CALL), BOX, width=4, hidden=4, keypoints=4)


def test_the_limits_that_constrained_keeps_are_proved_exactly():
    assert audit(call_price(), C(**CALL), BOX).status == "proved"
    doubled = C(slopes={0: (-2, 0)}, bounds=(0, 2), anchors={0: (0.1, 2)})
    assert audit(call_price(), doubled, BOX, transform=lambda y: 0 + 2 * y).status == "proved"


@pytest.mark.parametrize(
    "tighter",
    [
        C(slopes={0: (-0.999, 0)}),
        C(bounds=(1e-9, 1)),
        C(anchors={0: (0.11, 1)}),
        C(anchors={1: (0.1, 1)}),
    ],
)
def test_tighter_limits_than_it_keeps_are_not_proved(tighter, prover_alone):
    assert audit(call_price(), tighter, BOX, budget=0.2).status == "unknown"


def test_constrained_is_proved_over_a_leading_axis(prover_alone):
    model = Constrained(nn.Linear(2, 4), C([0]), BOX, width=4, hidden=4)
    steps = Domain(BOX.low.expand(3, 2), BOX.high.expand(3, 2))
    assert audit(model, C([0]), steps, transform=lambda y: y.sum(1)).status == "proved"
    assert audit(model, C([1]), steps, transform=lambda y: y.sum(1)).status == "unknown"
    difference = audit(model, C([0]), steps, transform=lambda y: y[:, 0] - y[:, 1], budget=0.2)
    assert difference.status == "unknown"
