"""A program that was written against the first release's public names still runs."""

import pytest
from released import program


@pytest.mark.parametrize("part", program.PARTS, ids=lambda part: part.__name__)
def test_the_program_runs(part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    part()
