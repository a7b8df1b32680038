import pytest


@pytest.fixture(scope="module", autouse=True)
def _plots_are_drawn_but_not_rendered():
    """Rendering would take longer than the training. Each plot leaves an empty file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ermas.display.plots.save_figure", lambda _, path: path.touch())
        patch.setattr("ermas.evaluation.command.plot_results", lambda *_: None)
        yield
