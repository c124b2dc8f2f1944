"""Bounds, anchors, slopes, smoothness and tails hold for all weights."""

import math

import pytest
import torch
from torch import nn

from monoreg import Constrained, Constraints, Domain, InputError
from monoreg.spec.constraints import with_infinities

BOX = Domain([0, -1, 0, 10], [2, 1, 5, 20])
AT_ZERO = {0: (0, 0)}
KEPT = {
    "bounds alone": Constraints(bounds=(-1, 3)),
    "probability": Constraints([0], [1], valley=[2], bounds=(0, 1)),
    "capped returns": Constraints([0], concave=[0, 1], bounds=(None, 2)),
    "call": Constraints([2], [0], convex=[0], slopes={0: (-1, 0)}, bounds=(0, None)),
    "call from its anchor": Constraints(
        convex=[0], slopes={0: (-1, 0)}, bounds=(0, 1), anchors={0: (0, 1)}
    ),
    "slopes": Constraints(slopes={0: (0.5, 2), 1: (-1, 3), 2: (None, -0.1), 3: (0.3, 0.3)}),
    "curved slopes": Constraints(concave=[0], peak=[1], slopes={0: (-2, None), 1: (-1, 0.5)}),
    "anchor inside": Constraints(convex=[1], anchors={1: (0.25, 0.7)}, bounds=(0.1, None)),
    "anchor alone": Constraints(anchors={3: (0, -4)}),
    "hazard": Constraints([0], bounds=(0, None), anchors=AT_ZERO),
    "hazard with risks": Constraints([0, 1], [2], convex=[1], bounds=(0, None), anchors=AT_ZERO),
    "survival": Constraints([1], [0], bounds=(0, 1), anchors={0: (0, 1)}),
    "from the top": Constraints([0], [1], bounds=(None, 0), anchors={0: (2, 0)}),
    "production": Constraints([0, 2], concave=[0, 2], anchors={0: (0, 0), 2: (0, 0)}),
}
OPTIONS = [{}, {"smooth": True, "tails": "linear"}]


def scrambled(constraints, std=1.0, **options):
    backbone = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    options = {"width": 8, "hidden": 8, "keypoints": 6} | options
    model = Constrained(backbone, constraints, BOX, **options).double().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(0, 0.3 if name.endswith("turn") else std)
    return model


def points(rows=1500):
    """Half of them lie outside the box."""
    x = BOX.uniform(rows).double()
    x[::2] += torch.randn_like(x[::2]) * BOX.span
    return x


def slopes_at(model, x, output=0):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model(x)[:, output].sum(), x)[0]


@pytest.mark.parametrize("options", OPTIONS, ids=["plain", "smooth"])
@pytest.mark.parametrize("name", KEPT)
def test_random_weights_break_nothing(name, options):
    constraints = KEPT[name]
    for std in (0.5, 3.0):
        model, x = scrambled(constraints, std, outputs=2, **options), points()
        y, (low, high) = model(x), with_infinities(constraints.bounds)
        assert low <= y.min() < y.max() <= high
        for column, (at, value) in constraints.anchors.items():
            assert (model(x.index_fill(1, torch.tensor(column), at)) == value).all()
        rounding = 1e-12 * (1 + y.abs().max())
        for column in range(4):
            step = torch.eye(4)[column] * torch.rand(len(x), 1) ** 3 * BOX.span
            rise, run = model(x + step) - y, step[:, column, None]
            least, most = with_infinities(constraints.slopes.get(column))
            least = max(least, 0) if column in constraints.increasing else least
            most = min(most, 0) if column in constraints.decreasing else most
            assert ((rise >= least * run - rounding) & (rise <= most * run + rounding)).all()
            sign = (column in constraints.convex) - (column in constraints.concave)
            bend = sign * (rise + model(x - step) - y)
            is_past_anchor = (
                (x - step)[:, column] < 0 if constraints.anchors else torch.tensor(False)
            )
            assert (bend[~is_past_anchor] >= -rounding).all()


def test_a_slope_limit_can_be_reached_and_holds_at_the_keypoints():
    x, limited = BOX.uniform(200), Constraints(slopes={0: (0, 0.5)})
    model = Constrained(nn.Linear(4, 4), limited, BOX, width=4, data=x, hidden=4)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        (model(x) - 3 * x[:, :1]).var().backward()
        optimizer.step()
    slopes = slopes_at(model, x)[:, 0]
    assert 0.48 < slopes.median() <= slopes.max() <= 0.5


@pytest.mark.parametrize("name", ["hazard", "survival", "anchor inside"])
def test_an_anchor_is_exact_in_float32_and_keeps_its_slope(name):
    model = scrambled(KEPT[name], 0.3, smooth=True).float()
    ((column, (at, value)),) = KEPT[name].anchors.items()
    x = BOX.uniform(99).index_fill(1, torch.tensor(column), at)
    assert (model(x) == value).all()
    nearby = slopes_at(model, x + 1e-4 * torch.eye(4)[column])[:, column]
    torch.testing.assert_close(slopes_at(model, x)[:, column], nearby, atol=1e-3, rtol=0.01)
    assert nearby.abs().max() > 0.01


@pytest.mark.parametrize("tails", ["constant", "linear"])
@pytest.mark.parametrize("name", ["probability", "call", "curved slopes"])
def test_a_smooth_head_has_no_jump_in_its_first_two_derivatives(name, tails):
    model = scrambled(KEPT[name], 0.3, smooth=True, tails=tails)
    for column in model.columns:
        jumps = []
        for size in (501, 2001):  # These grids hit the ends of the box, where pieces meet.
            x = BOX.uniform(1).double().fill_(0.5).repeat(size, 1)
            shares = torch.linspace(-0.75, 1.75, size, dtype=x.dtype)
            x[:, column] = BOX.low[column] + BOX.span[column] * shares
            (first,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
            (second,) = torch.autograd.grad(first[:, column].sum(), x)
            jumps.append(torch.stack([first, second])[..., column].diff().abs().amax(1))
        assert (jumps[1] < 0.3 * jumps[0]).all()


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("std", [0.0, 1.0, 30.0])
def test_linear_tails_keep_the_slope_above_0_far_outside(smooth, std):
    constraints = Constraints([0, 2], [1], concave=[2])
    model = scrambled(constraints, std, smooth=smooth, tails="linear", data=BOX.uniform(9).round())
    x = (points() * 10 ** torch.randint(5, (1500, 1))).float()
    assert (slopes_at(model.float(), x)[:, :3] * torch.tensor([1, -1, 1]) > 0).all()


def test_other_features_cannot_take_an_anchored_slope_to_0():
    model = scrambled(KEPT["hazard with risks"], 10.0, tails="linear").float()
    assert (slopes_at(model, BOX.uniform(500))[:, 0] > 0).all()


def test_constant_tails_stay_flat():
    model, x = scrambled(KEPT["probability"]), BOX.uniform(9).double()
    assert torch.equal(model(x + torch.tensor([3, 3, 6, 0])), model(x + torch.tensor([9, 9, 9, 0])))


def test_the_guarantee_states_the_limits_of_each_output():
    model = scrambled({0: KEPT["call"], 1: KEPT["production"]})
    guarantee = model.guarantee()
    assert guarantee.bounds.tolist() == [[0, -math.inf], [math.inf, math.inf]]
    assert guarantee.slopes[:, 0, :2].tolist() == [[-1, -math.inf], [0, math.inf]]
    assert guarantee.anchors == {(1, 0, 0, 0), (1, 2, 0, 0)}
    assert guarantee.box[0].tolist() == [0, -math.inf, 0, -math.inf]  # where it is concave


@pytest.mark.parametrize(("buffer", "factor"), [("unit", -1), ("softness", -1), ("high", 2)])
def test_a_state_dict_that_could_break_a_limit_voids_the_guarantee(buffer, factor):
    model = scrambled(Constraints(slopes={0: (0, 1)}, bounds=(0, None)), smooth=True)
    state = model.state_dict()
    model.load_state_dict({k: v * factor if k.endswith(buffer) else v for k, v in state.items()})
    assert model.guarantee().slopes is model.guarantee().bounds is None


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (
            Constraints(convex=[0], bounds=(0, 1)),
            "`convex` in feature 0 and a high end of `bounds`",
        ),
        (Constraints(concave=[0], bounds=(0, None)), "`concave` in feature 0 and a low end"),
        (Constraints(slopes={0: (1, 2)}, bounds=(0, None)), "`bounds`, and `slopes` of feature 0"),
        (Constraints([0], bounds=(1, 1)), "nothing to learn"),
        (Constraints(bounds=(0, None), anchors=AT_ZERO), "must be increasing or decreasing"),
        (Constraints([], [0], bounds=(0, None), anchors=AT_ZERO), "out of the bounds"),
        (Constraints([0, 1], anchors={1: (0, 0)}), "must end at its anchor"),
        (Constraints([0], [2], anchors={0: (0, 0), 2: (0, 0)}), "rise from one anchor"),
        (Constraints([0], slopes={1: (0, 1)}, anchors=AT_ZERO), "`slopes` of feature 1 together"),
        (Constraints([0], concave=[1], anchors=AT_ZERO), "`concave` in feature 1 together"),
    ],
)
def test_a_combination_that_cannot_be_kept_is_refused_by_name(constraints, message):
    with pytest.raises(InputError, match=f"Constrained cannot keep .*{message}"):
        scrambled(constraints)


def test_unknown_options_are_named():
    with pytest.raises(InputError, match="Did you mean 'linear'"):
        scrambled(KEPT["hazard"], tails="Linear")
