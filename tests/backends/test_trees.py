import math
from dataclasses import replace

import numpy as np
import torch

from monoreg.backends.onnx.terms import trace_terms
from monoreg.frontends.onnx.model import open_session
from monoreg.ir.features import Features
from monoreg.ir.parts import AdditivePart, LookupTable, TreePart
from monoreg.ir.trees import Ensemble, Tree


def test_every_kind_of_split_sends_a_row_as_the_ensemble_does():
    random = np.random.default_rng(0)
    features = Features([None, None], lambda rows: rows)
    # A set of codes at the root, and a cut below it. Missing values go left at one of the two.
    tree = Tree(
        left=np.array([1, 3, -1, -1, -1]),
        right=np.array([2, 4, -1, -1, -1]),
        feature=np.array([0, 1, -1, -1, -1]),
        cut=np.array([0, 1.0, 0, 0, 0]),
        missing_left=np.array([True, False, False, False, False]),
        value=random.normal(size=(5, 2)),
        categories={0: [0, 2]},
    )
    leaf = Tree(*np.full((3, 1), -1), np.zeros(1), np.zeros(1), random.normal(size=(1, 2)))
    mirrored = replace(tree, listed_left=False, missing_left=~tree.missing_left)
    ensemble = Ensemble.from_trees([tree, leaf, mirrored], [0.5, -2], 2)
    ensemble.as_missing[:, 1] = 2, 3
    pair = LookupTable((0, 1), (np.array([1.0, 2]), np.array([1.0])), random.normal(size=(4, 3, 1)))
    parts = [
        TreePart(features, ensemble),
        TreePart(features, Ensemble.from_trees([leaf], 1.0, 2)),
        AdditivePart(features, (pair,), np.array([0.25])),
    ]
    values = [0, 1, 2, 3, math.nan]
    rows = np.array([(first, second) for first in values for second in values])

    graph = trace_terms(parts, torch.tensor(rows), given=features)

    for part, found in zip(parts, open_session(graph).run(None, {"input": rows}), strict=True):
        np.testing.assert_allclose(found, part.scores(rows), atol=1e-12)
