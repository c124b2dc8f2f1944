import pytest

from monoreg.checks.search.monotone import Search


@pytest.fixture
def prover_alone(monkeypatch):
    """Nothing is searched, so the search cannot cover up for a prover."""
    for method in ("coarse", "round", "check"):
        monkeypatch.setattr(Search, method, lambda *_: None)
