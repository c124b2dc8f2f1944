import pytest
import torch

from monoreg import Constraints, Domain, InputError
from monoreg.spec.claims import Claims

BOX = Domain([0.5, 0], [2, 1], names=["t", "age"])


def least_slack(constraints, function, x):
    slacks = []
    for inequality in Claims(constraints, BOX).inequalities:
        points = inequality.around(x, torch.zeros(len(x)))
        slack = inequality.slack(inequality.steps(points), function(points))
        slacks.append(slack.where(inequality.applies(x), torch.inf))
    return torch.stack(slacks).amin(0)


def test_a_bound_is_missed_by_the_distance_to_it():
    x = torch.tensor([[0.5, 0], [1.25, 0], [2, 0]])
    slack = least_slack(Constraints(bounds=(1, 1.75)), lambda p: p[..., 0], x)
    assert slack.tolist() == [-0.5, 0.25, -0.25]


def test_an_anchor_is_judged_at_its_value_even_outside_the_domain():
    x, anchored = torch.tensor([[1, 0], [2, 0.25], [2, 1]]), Constraints(anchors={"t": (0, 0.25)})
    assert least_slack(anchored, lambda p: p.sum(-1), x).tolist() == [-0.25, 0, -0.75]
    assert Claims(anchored, BOX).inequalities[0].domain.high.tolist() == [0, 1]


def test_where_limits_an_anchor_to_the_rows_that_meet_it():
    anchored = Constraints(anchors={"t": (0, 0)}, where={"age": (0.5, None)})
    slack = least_slack(anchored, lambda p: p.sum(-1), torch.tensor([[1, 0.25], [1, 1]]))
    assert slack.tolist() == [torch.inf, -1]


def test_they_read_as_sentences():
    claims = Claims(Constraints(bounds=(0, None), anchors={"t": (0, 1)}), BOX)
    assert [shape.describe() for shape in claims.shapes] == [
        "the output is at least 0",
        "the output is 1 when 't' is 0",
    ]


def test_a_list_keeps_the_tightest_bounds_and_every_anchor():
    parts = [Constraints(bounds=(0, 5), anchors={0: (0, 1)}), Constraints(bounds=(None, 2))]
    assert Constraints.combine(parts) == Constraints(bounds=(0, 2), anchors={0: (0, 1)})
    assert Constraints(bounds=(0, None)) != Constraints(bounds=(None, 0))
    assert Constraints(bounds=(None, None)) == Constraints()


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda: Constraints(bounds=(1, 0)), "low at most high"),
        (lambda: Constraints(bounds={"t": (0, 1)}), "bounds is"),
        (lambda: Constraints(anchors=[(0, 0)]), "anchors is"),
        (lambda: Constraints(anchors={"t": 0}), "two finite numbers"),
        (lambda: Constraints(anchors={"t": (0, float("nan"))}), "two finite numbers"),
        (lambda: Constraints(anchors={"time": (0, 0)}), "Unknown feature 'time'"),
        (lambda: Constraints(bounds=(0, 1), anchors={"t": (0, 2)}), "outside bounds"),
        (lambda: Constraints(anchors={"t": (0, 0), "age": (0, 1)}), "different outputs"),
        (lambda: Constraints(anchors={"t": (0, 0)}, where={"t": (1, 2)}), "`where` excludes"),
        (lambda: Constraints.combine([Constraints(anchors={0: (k, k)}) for k in (0, 1)]), "two"),
    ],
)
def test_bad_bounds_and_anchors_are_named(constraints, message):
    with pytest.raises(InputError, match=message):
        Claims(constraints(), BOX)
