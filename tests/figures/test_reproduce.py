import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ermas import InputError, figures
from ermas.cli import main
from ermas.config import load_config
from ermas.evaluation.results import distinct, read_results, where
from ermas.figures.command import FIGURES, load_figures, reproduce
from ermas.reporting.command import write_report
from ermas.runs.inputs import load_run_config
from ermas.training.starts import load_weights

PROJECT, SCRIPTS = Path(__file__).parents[2], Path(figures.__file__).parent
TINY = {
    "config.env": {"env_width": 3, "max_time": 19, "n_agents": 2},
    "config.general.episodes": 160,
    "config.trainer": {"num_workers": 1, "train_batch_size": 400, "sgd_minibatch_size": 200},
}
NO_OTHERS = {key: [] for key in ("concav", "action_perturb", "quantal_response", "loss_aversion")}
PPO = TINY | {
    "only": ["ppo"],
    "test_agents.general.episodes": 40,
    "test.conditions": NO_OTHERS | {"perturb": [1], "dr": [0.5]},
}
FIG3 = PPO | {
    "only": ["ppo", "ermas"],
    "methods.ermas.config.ermas": {
        "inner_main_iterations": 1,
        "teams": 2,
        "epsilon_fractions": [1, 0],
        "robustness": 0.7,
    },
    "methods.ermas.config.trainer": TINY["config.trainer"] | {"num_envs_per_worker": 20},
    "methods.ermas.candidates": [{"ermas": {"initial_lambda": {"SWEEP": [8, 0.1]}}}],
    "methods.ppo.candidates": [{}],
    "shared_agents": True,
    "oracles": True,
    "test.tables": [0, 1],
    "test.regret_seeds": 1,
    "audit": {"methods": ["ermas"], "shares": [0.05, 0.2]},
}

# Dies, with no chance to tidy up, when the second run is about to write its summary.
KILLED = """
import json, os, signal, sys
from pathlib import Path
from ermas.figures.command import reproduce
replace, recorded = Path.replace, []
def dying(self, target):
    recorded.extend([target] * (Path(target).name == "summary.json"))
    if len(recorded) > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
Path.replace = dying
reproduce("fig3", sys.argv[1], "quick", overrides=json.loads(sys.argv[2]))
"""


def make(name, folder, overrides):
    (result,) = reproduce(name, folder, "quick", overrides=overrides, device="cpu", progress=False)
    return result


def finished_runs(folder):
    paths = [
        *folder.glob("training/*/*/points/*/summary.json"),
        *folder.glob("trials/*/*/summary.json"),
    ]
    return {path.parent: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def fig3(tmp_path_factory):
    result = make("fig3", tmp_path_factory.mktemp("fig3"), FIG3)
    assert not result.errors
    return result.folder


@pytest.mark.slow
def test_each_method_condition_and_seed_has_one_row_in_each_panel(fig3):
    rows = read_results(fig3 / "results.csv")
    columns = ("table", "test_agents", "method", "condition", "seed")
    panels = [(0, "separate"), (0, "shared"), (1, "separate")]
    played = [(*panel, method) for panel in panels for method in ("ppo", "ermas")]
    assert sorted(tuple(row[column] for column in columns) for row in rows) == sorted(
        (*each, condition, seed)
        for each in [*played, (0, "separate", "oracle")]
        for condition in ("nominal", "perturb=1", "dr=0.5")
        for seed in (0, 1)
    )
    assert [row for row in rows if row["max_regret"] is not None] == where(rows, table=0, seed=0)
    assert distinct(rows, "planner_steps") == [160 * 20]


@pytest.mark.slow
def test_winner_has_the_best_worst_case_on_other_tables_and_seeds(fig3):
    validation = where(read_results(fig3 / "validation.csv"), method="ermas")
    assert (distinct(validation, "table"), distinct(validation, "seed")) == ([100], [100])
    scores = {}
    for setting in distinct(validation, "setting"):
        nominal, *others = (row["planner_return"] for row in where(validation, setting=setting))
        scores[setting] = np.minimum(nominal, others).mean()
    assert len(set(scores.values())) == 2
    best = max(scores, key=scores.get)
    assert distinct(where(read_results(fig3 / "results.csv"), method="ermas"), "setting") == [best]
    assert f"{best} | tested | {scores[best]:.1f} |" in (fig3 / "method.md").read_text("utf-8")


@pytest.mark.slow
def test_oracle_trains_under_each_condition_that_tests_it(fig3):
    games = [load_run_config(run).env for run in fig3.glob("training/oracle/*/points/*")]
    assert {(game.perturb, game.dr) for game in games} == {(0, -1), (1, -1), (0, 0.5)}
    rows = where(read_results(fig3 / "results.csv"), method="oracle", oracle=1)
    assert len(distinct(rows, "planner")) == len(rows) == 6


@pytest.mark.slow
def test_audit_gives_a_range_at_each_share_and_the_frontier_lies_below_it(fig3):
    rows = read_results(fig3 / "audit.csv")
    assert [(row["method"], row["epsilon"]) for row in rows] == [("ermas", 1), ("ermas", 4)]
    assert all(row["lower_bound"] <= row["worst_case"] for row in rows)
    assert all(row["max_regret"] <= row["epsilon"] + 1e-4 for row in rows)
    frontier = where(read_results(fig3 / "frontier.csv"), table=0, seed=0, curve="ermas")
    assert [(row["method"], row["robustness"]) for row in frontier] == [
        ("ermas", 0.7),
        ("ermas_0", 0),
    ]
    assert frontier[0]["worst_case"] <= rows[-1]["lower_bound"] + 1e-6
    method = (fig3 / "method.md").read_text("utf-8")
    assert "only shows that the pipeline works" in method and str(fig3) not in method
    assert all(f"({name}.png)" in method for name in ("results", "worst_case", "frontier", "audit"))


@pytest.mark.slow
def test_list_counts_the_runs_that_were_made(fig3):
    (figure,) = load_figures("fig3", "quick", FIG3)
    listed = sum(int(row[2]) for row in figure.work_table().rows[:-1] if row[0] != "audit")
    assert listed == len(finished_runs(fig3))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_moved_and_killed_figure_resumes_to_the_same_results_without_redoing_runs(fig3, tmp_path):
    moved = shutil.copytree(fig3, tmp_path / "moved")
    for name in ("training/ppo", "trials/method-ppo"):
        shutil.rmtree(moved / name)
    process = subprocess.run([sys.executable, "-c", KILLED, moved, json.dumps(FIG3)])
    assert process.returncode == -signal.SIGKILL
    finished = finished_runs(moved)
    make("fig3", moved, FIG3)
    assert finished_runs(moved).items() > finished.items()
    for name in ("results.csv", "validation.csv", "frontier.csv", "audit.csv"):
        assert (moved / name).read_bytes() == (fig3 / name).read_bytes()


@pytest.mark.slow
def test_another_budget_does_not_overwrite_a_figure(fig3):
    with pytest.raises(InputError, match="holds fig3 at the quick budget"):
        reproduce("fig3", fig3, "standard")


@pytest.mark.slow
def test_diverging_candidate_loses_and_more_seeds_keep_the_runs_and_the_results_before(tmp_path):
    changes = PPO | {"audit.shares": [], "test.seeds": 1}
    changes["methods.ppo.candidates"] = [{"agent_policy": {"lr": {"SWEEP": [1e38, 0.05]}}}]
    assert len(make("fig3", tmp_path, changes).errors) == 1
    first, before = read_results(tmp_path / "results.csv"), finished_runs(tmp_path)
    assert distinct(first, "setting") == ["lr=0.05"]
    make("fig3", tmp_path, changes | {"test.seeds": 2})
    new = dict(finished_runs(tmp_path).items() - before.items())
    assert len(new) == 1 + 3 and len(finished_runs(tmp_path)) == len(before) + len(new)
    assert where(read_results(tmp_path / "results.csv"), seed=0) == first
    assert read_results(tmp_path / "earlier/1/results.csv") == first


@pytest.mark.slow
def test_every_adversary_faces_the_same_frozen_planner(tmp_path):
    changes = {"seeds": 1, "config.general.ckpt_frequency_steps": 1600, "audit.shares": [0.2]}
    changes |= {"config.ermas.inner_main_iterations": 1, "most_candidates": 1}
    changes["methods.ermas.config.trainer.num_envs_per_worker"] = 20
    changes["methods.exact_regret.config.trainer.num_envs_per_worker"] = 20
    make("fig5", tmp_path, TINY | changes)
    runs = finished_runs(tmp_path)
    kernels = [load_weights(str(run), "planner").tensors["logits/kernel"] for run in runs]
    assert len(runs) == 5 and all(np.array_equal(kernel, kernels[0]) for kernel in kernels)
    fixed = where(read_results(tmp_path / "curves.csv"), family="fixed_lambda")
    assert [row["steps"] for row in fixed] == list(range(400, 3201, 400))
    assert distinct(fixed, "mean_lambda") == [0.1]
    exact = {row["steps"]: row["max_regret"] for row in fixed if row["max_regret"] is not None}
    (final,) = where(read_results(tmp_path / "results.csv"), method=fixed[0]["method"])
    assert list(exact) == [1600, 3200] and exact[1600] != exact[3200] == final["max_regret"]


@pytest.mark.slow
def test_pandemic_chooses_a_constant_and_gives_a_lower_bound_on_regret(tmp_path):
    changes = {"config.env": {"n_agents": 3, "episode_length": 10}, "only": ["best_constant"]}
    changes |= {"config.trainer": {"train_batch_size": 80, "sgd_minibatch_size": 80}}
    make("pandemic", tmp_path, changes | {"test_agents.general.episodes": 8})
    tried = distinct(read_results(tmp_path / "validation.csv"), "setting")
    (chosen,) = distinct(read_results(tmp_path / "results.csv"), "setting")
    assert chosen in tried and tried == ["subsidy:6000", "subsidy:9000"]
    method = (tmp_path / "method.md").read_text("utf-8")
    assert "| nominal | at least " in method and "no guide to policy" in method


@pytest.mark.parametrize("name", FIGURES)
def test_script_describes_the_published_results_and_they_have_a_report(name, tmp_path):
    folder, (figure,) = PROJECT / "results" / name, load_figures(name, "standard")
    trained_by = {w.method: w.config.method_name for w in figure.work if w.step == "train"}
    assert trained_by["ermas"] == "ermas" and "ermas_paper" in trained_by.values()
    rows = read_results(folder / "results.csv")
    if name != "fig5":
        methods = distinct(rows, "method")
        tested = [w for w in figure.work if w.step == "evaluate" and w.method in methods]
        assert sum(work.runs for work in tested) == len(rows)
        assert ["nominal", *tested[0].against] == distinct(rows, "condition")
    else:
        assert sum(work.runs for work in figure.work if work.step == "train") == len(rows)
    write_report(folder, tmp_path / "page.html")
    assert figure.script["TITLE"] in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["fig2", "fig3", "fig4", "pandemic"])
def test_in_a_copy_one_line_adds_a_condition(name, tmp_path):
    script = (SCRIPTS / f"{name}.py").read_text("utf-8")
    script = script.replace("\nCONDITIONS = {", '\nCONDITIONS = {"action_noise": [0.5], ')
    (tmp_path / "mine.py").write_text(script, "utf-8")
    shutil.copy(SCRIPTS / f"{name}.yaml", tmp_path / "mine.yaml")
    (figure,) = load_figures(str(tmp_path / "mine.py"), "standard")
    assert "action_noise=0.5" in next(w.against for w in figure.work if w.step == "evaluate")


@pytest.mark.parametrize("name", ["fig2", "fig3", "pandemic"])
def test_learned_planners_that_are_validated_have_equally_many_candidates(name):
    (figure,) = load_figures(name, "standard")
    counts = {len(own) for own in figure.settings.candidates() if not own[0].planner}
    assert counts - {1} == {4}


@pytest.mark.parametrize(("method", "name"), [("ermas", "default"), ("ermas_teams", "ermas_teams")])
def test_figure_3_has_the_preset_as_its_first_candidate(method, name):
    (figure,) = load_figures("fig3", "standard", [f"only=[{method}]", "most_candidates=1"])
    trained, tested = (work.config for work in figure.work[:2])
    preset = load_config(f"coop_bimatrix_3/{name}").points[0].config
    changes = {"trainer.final_episodes": None, "general.schedule_episodes": preset.general.episodes}
    changes["trainer.sgd_minibatch_size"] = preset.trainer.train_batch_size
    alike = changes | {"test_agents": None}
    assert trained.updated(alike) == preset.updated(alike)
    assert tested.general.episodes == preset.test_agents.general["episodes"]


def test_oracles_train_even_if_ppo_is_left_out():
    (figure,) = load_figures("fig3", "quick", ["only=[ermas]", "oracles=true"])
    oracles = [work for work in figure.work if (work.step, work.method) == ("train", "oracle")]
    assert len(oracles) == 1 + len(figure.settings.test.against)


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_list_has_a_total_for_each_of_the_papers_figures(budget, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["reproduce", "all", "--list", "--budget", budget])
    printed = capsys.readouterr().out
    assert stop.value.code == 0 and printed.count("\ntotal ") == 4 and "pandemic" not in printed


@pytest.mark.parametrize(
    ("figure", "budget", "overrides", "cause"),
    [
        ("fig9", "quick", [], "Choose from fig2"),
        ("mine.yaml", "quick", [], "a figure is a script"),
        ("fig3", "fast", [], "quick, standard, paper"),
        ("fig3", "quick", ["test.seed=2"], "Did you mean test.seeds"),
        ("fig3", "quick", ["methods.ppo.mian=true"], "Did you mean methods.ppo.main"),
        ("fig3", "quick", ["validation.tables=[0]"], "must differ from the test's"),
        ("fig3", "quick", ["validation.tables=[]"], "is a test condition"),
        ("fig3", "quick", ["audit.adversaries.ermas.team=2"], "audit.*teams"),
        ("fig3", "quick", ["validation.first_seed=1"], "overlap"),
        ("fig3", "quick", ["only=[pop]"], "pop is none of"),
        ("fig3", "quick", ["test.conditions.action_perturb=[2]"], "at most 1"),
        ("fig3", "quick", ["methods.ppo.config.general.episodes=9"], "ppo only 15,000"),
        ("fig3", "quick", ["methods.ppo.config.ermas.epsilom=9"], "ppo.*epsilon"),
        ("fig3", "quick", ["only=[ppo]", "methods.ermas.config.ermas.epsilon=5"], "no effect"),
        (
            "fig3",
            "quick",
            ["only=[ppo, ermas]", "config.ermas.epsilon=5"],
            "epsilon=5: .*no effect",
        ),
        ("fig3", "quick", ["only=[ppo]", "config.planner_policy.lr=0.1"], "lr=0.1: .*no effect"),
        ("fig5", "quick", ["test.conditions.perturb=[1]"], "no effect"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, figure, budget, overrides, cause):
    with pytest.raises(InputError, match=cause):
        reproduce(figure, tmp_path / "out", budget, overrides=overrides)
    assert not (tmp_path / "out").exists()


def test_an_override_may_repeat_a_value_or_a_default():
    (figure,) = load_figures("fig5", "quick", ["seeds=3", "config.env.n_agents=3"])
    assert figure.settings.seeds == figure.work[1].config.env.n_agents == 3
