"""Modules that keep their constraints by construction are believed only as they are shipped."""

import pytest
import torch
from awkward import Custom, attention
from torch import nn

from monoreg import Constrained, Constraints, Domain, audit
from monoreg.layers import Calibrator
from monoreg.models import LatticeStack

BOX = Domain([-1] * 4, [1] * 4)
SHAPES = Constraints(increasing=[0], concave=[0], convex=[1], valley=[2])
RISING = Constraints([0])


def steered(backbone=None, constraints=RISING):
    return Constrained(backbone or attention(), constraints, BOX, width=1, hidden=4, keypoints=4)


def test_constrained_is_proved_for_every_input_and_each_shape():
    verdict = audit(steered(constraints=SHAPES), SHAPES, BOX)
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "structure", True)
    assert "is convex in feature 1" in str(verdict)


@pytest.mark.parametrize(
    "other",
    [
        Constraints(decreasing=[0]),
        Constraints(increasing=[3]),
        Constraints(convex=[0]),
        Constraints(peak=[2]),
        Constraints(convex=[2]),
        Constraints(complements=[(0, 1)]),
        Constraints(slopes={0: (0, 100)}),
    ],
)
def test_what_it_does_not_keep_is_not_proved(other, prover_alone):
    assert audit(steered(constraints=SHAPES), other, BOX, budget=0.2).status == "unknown"


def test_a_link_keeps_directions_and_valleys_but_not_curvature(prover_alone):
    verdict = audit(steered(constraints=SHAPES), SHAPES, BOX, transform=torch.sigmoid)
    assert [each for each in verdict.shapes if each in verdict.proved] == [verdict.shapes[-1]]
    assert verdict.claims[0] in verdict.proved
    assert audit(steered(), RISING, BOX, transform=torch.neg).status == "unknown"
    assert (
        audit(steered(), Constraints(decreasing=[0]), BOX, transform=torch.neg).status == "proved"
    )


def test_the_backbone_may_have_hooks_and_further_arguments():
    backbone = Custom(
        lambda m, x, ids, scale: scale * m.table(ids) * x[:, 1:2], table=nn.Embedding(3, 1)
    )
    backbone.register_forward_hook(lambda module, x, y: setattr(module, "last", y))
    verdict = audit(steered(backbone), RISING, BOX, args=(torch.tensor([0, 2]), 2.0))
    assert (verdict.status, verdict.arguments, verdict.everywhere) == ("proved", "any", True)


def test_a_backbone_with_members_gives_each_the_guarantee():
    model = steered(Custom(lambda m, x: x.sin()[..., None]))
    assert audit(model, RISING, BOX, transform=lambda y: y.mean(1)).status == "proved"


def test_a_dict_is_matched_by_its_keys():
    x = {"history": torch.rand(8, 3, 2), "price": torch.rand(8), "item": torch.arange(8)}
    constraints = Constraints(increasing=[("history", 1)], decreasing=["price"])
    backbone = Custom(lambda m, x: x["history"].flatten(1).cos() * x["item"][:, None])
    model = Constrained(backbone, constraints, Domain.from_data(x), width=6, hidden=4)
    verdict = audit(model, constraints, Domain.from_data(dict(reversed(x.items()))))
    assert verdict.by_feature == {("history", 1): "proved", "price": "proved"}


class Negated(Constrained):
    def _evaluate(self, features, steering):
        return -super()._evaluate(features, steering)


def negate(module, x, y):
    return -y


CHANGES = {
    "hook": lambda m: m.register_forward_hook(negate),
    "hook on the head": lambda m: m.groups[0].heads[0].register_forward_hook(negate),
    "hook on the basis": lambda m: m.groups[0].heads[0].basis.register_forward_hook(negate),
    "subclass": lambda m: setattr(m, "__class__", Negated),
    "patched head": lambda m: setattr(
        m.groups[0].heads[0].basis, "forward", lambda x: -x.expand(4, -1)
    ),
    "buffer": lambda m: m.splitter.selected.add_(1),
    "unmasked": lambda m: m.splitter.is_hidden.fill_(False),
    "random backbone": lambda m: setattr(m, "backbone", Custom(lambda m, x: torch.rand(len(x), 1))),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_module_is_not_believed(name, prover_alone):
    CHANGES[name](model := steered())
    assert audit(model, RISING, BOX, budget=0.2).status == "unknown"


def test_a_constrained_feature_must_not_reach_the_backbone_as_an_argument(prover_alone):
    inner = steered(Custom(lambda m, x, leak: -99 * leak))
    model = Custom(lambda m, x: m.inner(x, x[:, :1]), inner=inner)
    assert "as a further argument" in str(audit(model, RISING, BOX))


@pytest.mark.parametrize(
    ("kept", "other"),
    [
        (Constraints([0, 1], dominates=[(0, 1)]), Constraints([0, 1], dominates=[(1, 0)])),
        (Constraints([0], complements=[(0, 1)]), Constraints(complements=[(0, 2)])),
    ],
)
def test_the_shapes_of_a_lattice_are_proved_through_scaling_and_a_linear_layer(
    kept, other, prover_alone
):
    domain = Domain([0.1, -7, 0], [0.4, 3e3, 1])
    layers = [{"layer": "lattice", "lattices": 2, "inputs": 3}, {"layer": "linear"}]
    model = LatticeStack(kept, domain, layers=layers)
    for weight in model.parameters():
        weight.data.add_(0.3 * torch.rand_like(weight))
    assert audit(model, kept, domain).status == "proved"
    assert audit(model, other, domain, budget=0.2).status == "unknown"


def test_a_convex_calibrator_is_proved_only_between_its_keypoints(prover_alone):
    layer, convex = Calibrator([[0, 0.5, 1]], convexity=1), Constraints(convex=[0])
    assert audit(layer, convex, Domain([0], [1])).status == "proved"
    assert audit(layer, convex, Domain([0], [2]), budget=0.2).status == "unknown"
