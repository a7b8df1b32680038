import pytest


@pytest.fixture
def plots():
    """A test that asks for this draws its audits, which takes longer than most of them do."""


@pytest.fixture(autouse=True)
def _no_plots(request, monkeypatch):
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("ermas.auditing.folder.plot_curve", lambda *_: None)
