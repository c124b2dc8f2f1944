import pytest
import torch
from torch import nn

from monoreg import Constrained, Constraints, Domain, InputError

BOX = Domain([0, -1, 0], [2, 1, 5], names=["t", "a", "b"])
LINEAR = {"tails": "linear"}
HAZARD = Constraints(["t", "a"], bounds=(0, None), anchors={"t": (0, 0)})


def scrambled(constraints, **options):
    backbone = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    model = Constrained(backbone, constraints, BOX, width=4, hidden=4, keypoints=4, **options)
    for weight in model.parameters():
        weight.data.normal_(0, 0.4)
    return model.double()


@pytest.mark.parametrize(
    ("constraints", "options", "reach"),
    [
        (Constraints(["t"]), LINEAR, 1000),
        (Constraints(["a"], ["t"], convex=["t"]), LINEAR | {"smooth": True}, 1000),
        (Constraints(slopes={"t": (-2, -0.5)}), {}, 1000),
        (Constraints(["t"], bounds=(0, 1)), LINEAR, 1),
        (HAZARD, LINEAR, 1000),
        (Constraints(["t"]), LINEAR | {"outputs": 2}, 10),
    ],
)
@torch.no_grad()
def test_it_finds_the_value_that_gave_each_output(constraints, options, reach):
    model, x = scrambled(constraints, **options), BOX.uniform(200).double()
    x[:, 0] *= reach * (1 if constraints.anchors else torch.randn(200).sign())
    y, unknown = model(x), x.index_fill(1, torch.tensor(0), torch.nan)
    found = model.inverse(y, unknown, "t")
    torch.testing.assert_close(found, x[:, :1].expand_as(y), atol=1e-7, rtol=0)


def test_its_first_and_second_derivatives_are_right():
    model = scrambled(Constraints(["t", "a"]), smooth=True, **LINEAR)
    x, y = BOX.uniform(1).double().requires_grad_(), torch.ones(1, 1).double().requires_grad_()

    def inverse(y, x):
        return model.inverse(y, x, "t")

    assert torch.autograd.gradcheck(inverse, (y, x), fast_mode=True)
    assert torch.autograd.gradgradcheck(inverse, (y, x), fast_mode=True)
    # Whatever the weights are, the model gives y at the solution.
    t = inverse(y, x)
    of_inverse = torch.autograd.grad(t.sum(), model.steer.weight, retain_graph=True)[0]
    round_trip = model(torch.cat([t, x[:, 1:]], 1))
    assert of_inverse.abs().max() > 0.01
    assert torch.autograd.grad(round_trip.sum(), model.steer.weight)[0].abs().max() < 1e-9


def test_it_takes_a_number_one_output_and_several_batch_axes():
    model = scrambled({0: Constraints(["a"]), 1: Constraints([], ["t"])}, **LINEAR)
    x = BOX.uniform(6).double().view(2, 3, 3)
    t = model.inverse(0.5, x, "t", output=1)
    assert t.shape == (2, 3, 1)
    assert (model(torch.cat([t, x[..., 1:]], 2))[..., 1] - 0.5).abs().max() < 1e-9


def test_the_anchored_value_gives_the_anchor():
    assert (scrambled(HAZARD, **LINEAR).inverse(0.0, BOX.uniform(3).double(), "t") == 0).all()


@pytest.mark.parametrize(
    ("constraints", "options", "y", "message"),
    [
        (Constraints(["t"]), {}, 0.0, 'tails="linear"'),
        (Constraints(["a"], valley=["t"]), LINEAR, 0.0, "'t', which has no direction"),
        (Constraints(["t"], bounds=(0, 1)), LINEAR, 1.0, "strictly between 0 and 1"),
        (HAZARD, LINEAR, -1.0, "y is -1 in row 0"),
        (Constraints(["t"]), LINEAR, torch.nan, "y is nan in row 0"),
        (Constraints(["t"]), LINEAR, torch.zeros(2, 1), r"Give the outputs' \(3, 1\)"),
    ],
)
def test_what_has_no_inverse_is_named(constraints, options, y, message):
    with pytest.raises(InputError, match=message):
        scrambled(constraints, **options).inverse(y, BOX.uniform(3).double(), "t")
