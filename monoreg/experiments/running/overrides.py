"""The `key=value` words of every verb.

The grammar is Hydra's. Text that it would refuse, such as `données.csv` or `[rate (%),Größe]`,
gets its quotes here, so that the user need not nest them inside the shell's.
"""

import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from monoreg.errors import InputError

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_LIST_ITEM = re.compile(rf"\s*((?:{_QUOTED})(?=\s*(?:,|$))|[^,]+)")


def parse(words: Sequence[str], *, as_text: bool = False) -> list[Override]:
    """Parse `key=value` words.

    Args:
        as_text: Keep each value and list item as it was typed, so that `1.50` and `null` stay text.

    >>> [each.value() for each in parse(["seed=3", "data.drop=[rate (%), 7]"])]
    [3, ['rate (%)', 7]]
    """
    overrides = []
    for word in words:
        if key_of(word).startswith("trainer.optimizer.") and not word.startswith("~"):
            word = "++" + word.lstrip("+")  # the node is null until one of these fills it
        override = None if as_text else _parsed(word)
        override = override or _parsed(_with_quotes(word, as_text))
        if override is None:
            raise InputError(
                f"Cannot read the override {word!r}. Write key=value. Inside braces, text with "
                """unusual characters needs quotes, as in "data.ordered={size:['< 1','ünter']}"."""
            )
        overrides.append(override)
    return overrides


def lines(overrides: Sequence[Override]) -> list[str]:
    """The overrides as Hydra takes them."""
    return [str(override.input_line) for override in overrides]


def key_of(line: str) -> str:
    """The key that an override sets, adds or deletes."""
    return line.lstrip("+~").partition("=")[0]


def _parsed(word: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([word])[0]
    except HydraException:
        return None


def _with_quotes(word: str, as_text: bool) -> str:
    key, equals, value = word.partition("=")
    if not equals or (value.startswith("{") and not as_text):
        return word

    def quoted(text: str) -> str:
        is_readable = not as_text and _parsed(f"key={text}") is not None
        if is_readable or re.fullmatch(_QUOTED, text):
            return text
        return QuotedString(text, Quote.single).with_quotes()

    if value.startswith("[") and value.endswith("]"):
        items = (item.strip() for item in _LIST_ITEM.findall(value[1:-1]))
        return f"{key}=[{','.join(quoted(item) for item in items if item)}]"
    return f"{key}={quoted(value)}"
