import io
import sys

import pytest

from monoreg.cli.main import main
from monoreg.cli.overrides import settings
from monoreg.experiments.running.overrides import parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("données (1).csv", "données (1).csv"),
        (r"C:\new\O'Brien.csv", r"C:\new\O'Brien.csv"),
        ("'a, b'", "a, b"),
        ("[долг, rate (%),'a, b',\"it's\"]", ["долг", "rate (%)", "a, b", "it's"]),
        ("[]", []),
    ],
)
def test_every_verb_reads_text_alike(text, value):
    assert parse([f"key={text}"])[0].value() == value
    default = [] if isinstance(value, list) else None
    assert settings("verb", [f"key={text}"], key=default) == {"key": value}


def test_plain_settings_keep_their_spelling():
    words = ["decimal=,", "sheet=1.50", "missing=null,NaN,-999", "output=${HOME}"]
    assert settings("verb", words, decimal=None, sheet=None, missing=[], output=...) == {
        "decimal": ",",
        "sheet": "1.50",
        "missing": ["null", "NaN", "-999"],
        "output": "${HOME}",
    }


def test_a_narrow_code_page_shows_other_letters_as_escapes(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(["train", "--show", "data.increasing=[долг]"]) == 0
    assert rb"\u0434\u043e\u043b\u0433" in stream.buffer.getvalue()
