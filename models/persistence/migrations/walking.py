"""Finding the parts of a description, for the steps of the migrations."""

from collections.abc import Iterator
from typing import Any


def tagged_objects(packed: Any) -> Iterator[dict[str, Any]]:
    """Each JSON object among packed arguments, such as {"domain": ...}, at any depth."""
    if isinstance(packed, list):
        for each in packed:
            yield from tagged_objects(each)
    elif isinstance(packed, dict):
        yield packed
        if "mapping" in packed:
            yield from tagged_objects(packed["mapping"])
        elif "model" in packed:
            yield from tagged_objects(packed["model"]["arguments"])


def stored_models(description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The {"class": ..., "arguments": ...} of the network, and of each model inside it."""
    for each in tagged_objects({"model": description["network"]}):
        if "model" in each:
            yield each["model"]
