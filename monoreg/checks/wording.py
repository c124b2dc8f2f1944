"""How verdicts name features, outputs and values."""

from typing import Any

from monoreg.spec.claims import Output
from monoreg.spec.domain import Feature


def feature_name(feature: Feature) -> str:
    return repr(feature) if isinstance(feature, str) else f"feature {feature}"


def output_name(output: Output, subject: str) -> str:
    return subject if output is None else f"output {output!r}"


def listed(items: list[str], word: str = "and", most: int = 6) -> str:
    """The items as a phrase, with those past the first `most` counted."""
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


def from_to(first: Any, second: Any) -> str:
    """Two values, with as many digits as it takes to tell them apart."""
    if isinstance(first, str | bool) or not all(hasattr(v, "__float__") for v in (first, second)):
        return f"from {first!r} to {second!r}"
    for digits in range(6, 18):
        texts = [f"{float(value):.{digits}g}" for value in (first, second)]
        if first == second or texts[0] != texts[1]:
            break
    return f"from {texts[0]} to {texts[1]}"
