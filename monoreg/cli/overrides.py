"""The settings of a verb that trains nothing, and so has no config files."""

from collections.abc import Sequence
from typing import Any

from monoreg.errors import InputError, suggest
from monoreg.experiments.running.overrides import key_of, parse


def settings(verb: str, words: Sequence[str], **defaults: Any) -> dict[str, Any]:
    """Each key of `defaults`, with the text that `words` give it, or else its default.

    A key whose default is `...` must be given. One whose default is a list gets a list of texts,
    and may be written without the brackets.

    >>> settings("audit", ["increasing=[debt, rate (%)]"], increasing=[], budget="10")
    {'increasing': ['debt', 'rate (%)'], 'budget': '10'}
    """
    chosen = dict(defaults)
    for word in words:
        key, text = key_of(word), word.partition("=")[2]
        if key not in defaults:
            raise InputError(f"{verb} has no setting {key!r}. {suggest(key, defaults)}")
        takes_list = isinstance(defaults[key], list)
        if takes_list and not (text.startswith("[") and text.endswith("]")):
            word = f"{key}=[{text}]"
        (override,) = parse([word], as_text=True)
        value = override.value()
        if isinstance(value, list) and not takes_list:
            raise InputError(f"""{key} takes one value. If it has brackets, write "{key}='...'".""")
        chosen[key] = value or defaults[key]
    if missing := [key for key, value in chosen.items() if value is ...]:
        raise InputError(f"{verb} needs {missing[0]}=... See monoreg {verb} --help.")
    return chosen
