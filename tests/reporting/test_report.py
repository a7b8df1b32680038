import base64
import itertools
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.runs import ECONOMY, PLAIN_PPO, train

import ermas
from ermas.cli import main
from ermas.config import load_config
from ermas.display.tables import Table
from ermas.evaluation.results import write_results
from ermas.reporting.charts import line_chart
from ermas.reporting.command import write_report
from ermas.runs.curves import Series
from ermas.runs.files import locked_directory
from ermas_envs.stakes import stakes_of

NAME = '<script>alert("é")<img src=x> & {{ 1 + 1 }}'


def drawn_lines(svg):
    """The points [n, 2] of each series in a chart."""
    groups = (g for g in ElementTree.fromstring(svg).iter() if g.get("id", "").startswith("series"))
    return [np.array(re.findall(r"[ML] (\S+) (\S+)", g[0].get("d")), float) for g in groups]


class Reader(HTMLParser):
    """Reads a directory's report, and checks that it is self-contained."""

    def __init__(self, folder):
        super().__init__()
        self.texts, self.pictures, self.lines = [], [], []
        self.html = write_report(folder).read_text(encoding="utf-8")
        self.feed(self.html)
        assert "url(" not in self.html and "@import" not in self.html

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag not in ("script", "link", "iframe") and "href" not in attributes
        if "src" in attributes:
            assert attributes["src"].startswith("data:image/")
            self.pictures.append(base64.b64decode(attributes["src"].partition(",")[2]))
            if attributes["src"].startswith("data:image/svg"):
                self.lines += drawn_lines(self.pictures.pop())

    def handle_data(self, data):
        self.texts += [data] if data.strip() else []

    def after(self, text, count=1):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), {"metadata.name": NAME}).run_dir


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_run_shows_its_name_as_text_and_its_final_return(run, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["report", str(run)])
    assert stop.value.code == 0 and capsys.readouterr().out == f"{run / 'report.html'}\n"
    page, summary = Reader(run), json.loads((run / "summary.json").read_text())
    assert NAME in page.texts and "unfinished" not in page.html
    assert float(*page.after("planner")) == pytest.approx(summary["evaluation/planner"], rel=1e-3)
    assert len(page.lines[0]) == 3


def test_a_run_in_training_shows_its_whole_rows(run):
    (run / "summary.json").unlink()
    rows = (run / "metrics.jsonl").read_text()
    (run / "metrics.jsonl").write_text(rows[:-20])
    with locked_directory(run):
        page = Reader(run)
    assert "unfinished" in page.html and page.after("Episodes") == ["24 of 36"]
    (run / "metrics.jsonl").unlink()
    assert "No iteration has finished yet." in Reader(run).texts


def test_a_long_run_and_a_large_sweep_give_small_pages(run, tmp_path):
    def size_after(iterations):
        counters = ("iteration", "timesteps_total", "episodes_total")
        rows = (
            dict.fromkeys(counters, k) | {"reward/planner": k % 7} for k in range(1, iterations)
        )
        (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return len(Reader(run).html)

    for point in range(1000):
        (tmp_path / f"sweep/points/{point:04}-lr={point}").mkdir(parents=True)
    assert size_after(20_000) < size_after(150) + 3000
    sweep = Reader(tmp_path / "sweep")
    assert len(sweep.html) < 100_000 and "The first 200 of 1000 rows." in sweep.texts


def test_a_chart_draws_each_value_at_its_step():
    series = Series()
    for step, value in [(0, -10), (250, 10), (1000, 30)]:
        series.add(step, value)
    svg = base64.b64decode(line_chart("", {"": [series]}).uri.partition(",")[2])
    ((first, middle, last),) = drawn_lines(svg)
    assert (middle - first) / (last - first) == pytest.approx([0.25, 0.5])


def test_a_report_does_not_depend_on_the_clock(run, monkeypatch):
    first, hours = Reader(run).html, itertools.count(0, 3600)
    monkeypatch.setattr("time.monotonic", lambda: next(hours))
    assert Reader(run).html == first


def test_a_sweep_averages_each_setting_over_its_seeds(tmp_path):
    result = train(tmp_path, PLAIN_PPO | {"metadata.name": {"SWEEP": [NAME, "b"]}}, seeds=2)
    returns = [point["evaluation/planner"] for point in result.summary["points"][2:]]
    page = Reader(tmp_path)
    cell, seeds = page.after('metadata.name = "b"', 2)
    assert float(cell.split()[0]) == pytest.approx(np.mean(returns), abs=0.51) and seeds == "2"
    assert len(page.lines) == 4


@pytest.mark.slow
def test_a_staged_economy_shows_its_stages_in_order_and_its_pictures(tmp_path):
    stages = [{"name": "z", "share": 1}, {"name": "a", "share": 1}]
    train(tmp_path, PLAIN_PPO | {"stages": stages}, ECONOMY)
    page, logs = Reader(tmp_path), tmp_path / "stages/a/dense_logs"
    assert page.texts.index("z") < page.texts.index("a") and page.after("z") == ["finished"]
    assert page.pictures == [(logs / f"final-{n}").read_bytes() for n in ("map.gif", "taxes.png")]
    assert 0 <= float(*page.after("equality, from 0 to 1")) <= 1 and "buy stone" in page.texts
    assert page.after("from 510.3")[0].endswith("%")
    shutil.rmtree(tmp_path / "stages/a")
    assert Reader(tmp_path).after("a") == ["not started"]


def test_an_evaluation_shows_its_means_or_that_it_has_none(tmp_path):
    (tmp_path / "bench.yaml").write_text("env: {}")
    assert "unfinished" in Reader(tmp_path).html
    row = {"method": NAME, "condition": "nominal", "planner": "p"}
    write_results(
        tmp_path / "results.csv", [row | {"seed": k, "planner_return": k} for k in (1, 3)]
    )
    assert Reader(tmp_path).after(NAME, 2) == ["nominal", "2 ± 13"]


def test_a_figure_shows_its_method_with_markup_as_text(tmp_path):
    (figure := tmp_path / "fig3").mkdir()
    (figure / ".figure.json").write_text('{"figure": "fig3", "budget": "quick"}')
    assert "unfinished" in Reader(figure).html
    table = Table("Means", ["method", "return"], [[NAME, "4"]]).markdown()
    (figure / "method.md").write_text(f"# T\n\n![a](a.png)\n\n## Results\n\n{table}\n{NAME} [a](b)")
    for page in (Reader(figure), Reader(tmp_path)):
        assert page.after(NAME, 2) == ["4", f"{NAME} [a](b)"]


def test_an_audit_has_its_own_page_and_a_place_on_its_runs(run):
    (point,) = ermas.audit(run, 2.5, effort="quick").curve
    for page in (Reader(run / "audit"), Reader(run)):
        first_row = page.after("distance", 3)  # "distance" heads the last column.
        assert first_row[::2] == ["2.5", f"{point['without_threats']:.6g}"]
        assert page.pictures == [(run / "audit/audit.png").read_bytes()]


def test_other_directories_and_files_are_refused_plainly(run, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/results.csv").write_text("a,b\n1,2\n")
    for folder, out, message in [
        (tmp_path, None, "holds no run"),
        (tmp_path / "missing", None, "is not a directory"),
        (tmp_path / "broken", None, "not as ermas wrote them"),
        (run, run / "config.yaml", "ends in .html"),
    ]:
        with pytest.raises(ermas.InputError, match=message):
            write_report(folder, out)
    assert not list(tmp_path.rglob("*.html"))


def test_the_heading_names_a_users_method_and_gives_a_share_in_both_forms(tmp_path):
    code = f"{Path(__file__).parents[2] / 'examples/worst_team.py'}:WorstTeam"
    train(tmp_path, {"ermas.epsilon": "5%", "method.code": code})
    epsilon = 0.05 * stakes_of(load_config(tmp_path).points[0].config.env).epsilon_base
    (shown,) = Reader(tmp_path).after("Method")
    assert shown.endswith(f"worst_team.py:WorstTeam, ε = {epsilon:g} (5%)")
