import pytest

from poolgpu._ops import autograd


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach poolgpu."""
    seen, call = [], autograd.call
    monkeypatch.setattr(autograd, "call", lambda *given: seen.append(given) or call(*given))
    return seen
