import pytest


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    """Drawing them takes longer than these runs do, and other tests look at them."""
    monkeypatch.setattr("ermas.training.session.plot_curves", lambda *arguments: None)
