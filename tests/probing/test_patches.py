"""Each way of changing what a class does is seen, and nothing else."""

import functools
from unittest import mock

import pytest
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn.utils import prune

from monoreg.probing.patches import find_patch


class WithOwnFit(Ridge):
    def fit(self, x, y):
        return super().fit(x, y)


def test_code_as_it_is_shipped_is_no_patch():
    assert find_patch(Ridge(), ["sklearn"]) is None
    assert find_patch(prune.l1_unstructured(nn.Linear(2, 2), "weight", 0.5)) is None


def test_a_subclass_counts_only_for_the_methods_that_matter():
    assert find_patch(WithOwnFit(), ["sklearn"], ["predict"]) is None
    assert find_patch(WithOwnFit(), ["sklearn"], ["fit"]) == "WithOwnFit.fit has been replaced"
    assert find_patch(WithOwnFit(), ["sklearn"]) == "WithOwnFit is not a class of sklearn"


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize(
    "replacement",
    [functools.wraps(nn.Linear.forward)(lambda *_: 0), functools.partial(lambda: 0), mock.Mock()],
    ids=["wraps", "partial", "mock"],
)
def test_a_replaced_method_is_named(replacement, on_class, monkeypatch):
    layer = nn.Linear(1, 1)
    monkeypatch.setattr(nn.Linear if on_class else layer, "forward", replacement)
    assert find_patch(layer) == "Linear.forward has been replaced"


def test_a_hook_is_named():
    layer = nn.Linear(1, 1)
    layer.register_forward_pre_hook(lambda *_: None)
    assert find_patch(layer) == "Linear has a forward hook"
