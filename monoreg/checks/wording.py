"""How verdicts name features, outputs and values."""

from typing import Any

from monoreg.spec.shapes import feature_name, output_name

__all__ = ["counted", "feature_name", "from_to", "listed", "output_name"]


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 part" and "2,048 parts"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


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
