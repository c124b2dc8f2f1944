"""From format 1 to format 2, which named the fields of constraints and domains, and added some."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Give each field that format 2 added the value with which the model predicts as it did."""
    for argument in _tagged_objects(description["network"]["arguments"]):
        _name_fields(argument)
    if "estimator" not in description:
        return
    estimator = description["estimator"]
    estimator.update(reference=None, reading=None)
    if estimator["loss"]["name"] == "poisson":
        estimator["loss"]["power"] = 1.0
    for column in estimator["encoding"]:
        if column["kind"] == "category":
            column["coded"] = False
        else:
            column.update(scale=1.0, holds="reals", shape=None, turn=None, special=[], unseen=[])


def _name_fields(argument: dict[str, Any]) -> None:
    if "constraints" in argument:
        increasing, decreasing = argument["constraints"]
        argument["constraints"] = {"increasing": increasing, "decreasing": decreasing}
    elif "domain" in argument:
        low, high, names, discrete = argument["domain"]
        argument["domain"] = {
            "low": low,
            "high": high,
            "names": names,
            "discrete": discrete["mapping"],
            "integers": [],
            "layout": None,
        }


def _tagged_objects(packed: Any) -> Iterator[dict[str, Any]]:
    """Each JSON object among packed arguments, such as {"domain": ...}, at any depth."""
    if isinstance(packed, list):
        for each in packed:
            yield from _tagged_objects(each)
    elif isinstance(packed, dict):
        yield packed
        if "mapping" in packed:
            yield from _tagged_objects(packed["mapping"])
