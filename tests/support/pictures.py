"""Fixtures for tests that do not look at pictures, which take longer to render than their runs."""

import pytest


@pytest.fixture(scope="module", autouse=True)
def plots_are_not_rendered():
    """Each plot is still drawn, and leaves an empty file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ermas.display.plots.save_figure", lambda _, path: path.touch())
        yield


@pytest.fixture(scope="module", autouse=True)
def reports_have_few_charts():
    """A run's page has its main charts, and one of the others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ermas.reporting.history.MOST_OTHER_CHARTS", 1)
        yield
