import pytest


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a small design."""
    monkeypatch.setattr("ermas.designing.command.plot_design", lambda *_: None)
