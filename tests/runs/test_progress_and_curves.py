import io
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console
from support.run_samples import sample_row

from ermas.runs.curves import MOST_POINTS, collect_series, plot_curves
from ermas.runs.progress import Progress


def rendered(progress):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(progress.panel())
    return console.file.getvalue()


def test_plain_lines_come_every_ten_seconds_and_at_the_end(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("ermas.runs.progress.time", clock)
    now = 0
    with Progress(1250, 0.5, "run", enabled=True) as progress:
        for now in range(1, 26):  # Resumed at 1000 episodes, and 10 more each second.
            progress.update(sample_row(100 + now) | {"perf/steps_per_s": 12345.6})
    output, errors = capsys.readouterr()
    assert output == ""
    assert errors.splitlines() == [
        "run: 88%  12,346 steps/s  0:00:15 left  planner's return 27.5",
        "run: 96%  12,346 steps/s  0:00:05 left  planner's return 30",
        "run: 100%  12,346 steps/s  planner's return 31.25",
    ]


def test_disabled_progress_prints_nothing(capsys):
    with Progress(10, None, "run", enabled=False) as progress:
        progress.update(sample_row(1))
    assert capsys.readouterr() == ("", "")


def test_each_agent_shows_its_last_regret_against_epsilon():
    progress = Progress(100, 0.5, "run", enabled=True)
    progress.update({"regret/agent_0": 0.75, "regret/agent_1": None, "lambda/agent_0": 2.0})
    progress.update({"regret/agent_0": None, "regret/agent_1": 0.25, "regret_se/agent_1": 9.0})
    assert "0: ≥0.75 > ε λ 2  1: ≥0.25\n" in rendered(progress)
    # Only an exact regret can be said to lie within ε.
    progress.update({"exact_regret/agent_1": 0.375})
    assert "1: 0.375 ≤ ε" in rendered(progress)


def test_forty_agents_fit_a_terminal_of_80_by_24():
    progress = Progress(100, 0.5, "[/bold] :smile: \x1b[2J", enabled=True)
    row = {f"{kind}/agent_{agent}": 12.3 for kind in ("regret", "lambda") for agent in range(40)}
    progress.update(sample_row(1) | row)
    screen = rendered(progress)
    assert screen.count("12.3 > ε λ 12.3") == 40
    assert len(screen.splitlines()) <= 20
    assert screen.startswith("[/bold] :smile:  [2J")


def test_a_terminal_gets_the_bar_on_standard_error(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with Progress(20, 0.5, "run", enabled=True) as progress:
        progress.update(sample_row(1))
    output, errors = capsys.readouterr()
    assert output == "" and "━" in errors and "50%" in errors


def test_a_long_run_is_thinned_without_losing_a_rarely_probed_agent():
    rows = (sample_row(i) | {f"regret/agent_{i % 2}": float(i % 2)} for i in range(20_001))
    series = collect_series(rows)
    steps, returns = series["reward/planner"].points()
    assert MOST_POINTS // 2 <= len(steps) <= MOST_POINTS
    np.testing.assert_allclose(returns, np.array(steps) / 400)
    assert steps[-1] == 2_000_000
    assert [set(series[f"regret/agent_{agent}"].points()[1]) for agent in (0, 1)] == [{0}, {1}]


@pytest.mark.parametrize(("count", "panels"), [(0, 1), (1, 2), (50, 2)])
def test_the_plot_has_a_panel_for_each_quantity_whatever_the_title(tmp_path, count, panels):
    from matplotlib.image import imread

    rows = (sample_row(i) | {"regret/agent_0": 1.0, "lambda/agent_0": None} for i in range(count))
    plot_curves(rows, tmp_path / "curves.png", {"epsilon": 0.5}, r"$\bad{ 実験 $")
    assert imread(tmp_path / "curves.png").shape[0] == pytest.approx(115 + 209 * panels, abs=1)
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
