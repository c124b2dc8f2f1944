import numpy as np
import pytest

from monoreg.ir.features import DescribedFeature, FeatureForm, Features, least_rounding_to
from monoreg.ir.links import class_probabilities, linked
from monoreg.ir.model import TableModel
from monoreg.ir.parts import AdditivePart, LinearPart, LookupTable
from monoreg.ir.terms import Sum
from monoreg.schema.schema import Schema

RANDOM = np.random.default_rng(0)
RAW = Features([DescribedFeature(frozenset([k]), FeatureForm.AFFINE) for k in (0, 1)], np.asarray)


def needs(term, output):
    return [weights.tolist() for _, weights in TableModel(Schema(()), term).requirements(output)]


def test_what_an_output_needs_of_its_parts():
    one, three = (LinearPart(RAW, np.ones((2, width)), np.zeros(width)) for width in (1, 3))
    assert needs(class_probabilities(linked(one, "sigmoid")), 0) == [[-1]]
    assert needs(linked(three, "softmax"), 1) == [[-1, 1, 0], [0, 1, -1]]
    assert needs(Sum([one, linked(one, "exp"), one], [2, -3, 0]), 0) == [[1], [-1]]


def test_the_trees_of_a_table_give_its_scores():
    cuts = np.array([0.0, 1, 2]), np.array([1.0])
    part = AdditivePart(RAW, (LookupTable((0, 1), cuts, RANDOM.random((5, 3, 2))),), np.ones(2))
    rows = RANDOM.choice([-1, 0, 0.5, 1, 2, 3, np.nan], (200, 2))
    np.testing.assert_array_equal(part.ensemble.scores(rows), part.scores(rows))


@pytest.mark.parametrize("limit", [0.1, -0.1, 0.0, 1.5, 1e-42, 3e38])
def test_the_least_number_that_rounds_up_to_a_limit(limit):
    (least,) = least_rounding_to(np.array([limit]))
    assert float(np.float32(np.nextafter(least, -np.inf))) < limit <= float(np.float32(least))
