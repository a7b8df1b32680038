import pytest


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    """Drawing them takes longer than these runs."""
    monkeypatch.setattr("ermas.training.session.plot_curves", lambda *_: None)
