import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from ermas import InputError
from ermas.config import load_config, preset_names
from ermas.config.presets import figure_presets
from ermas.evaluation.results import distinct, read_results, where
from ermas.figures import plots
from ermas.figures.command import list_work, load_figures, reproduce
from ermas.figures.cost import planner_steps
from ermas.training.starts import load_weights

TINY = {
    "config.env": {"env_width": 3, "max_time": 19, "n_agents": 2},
    "config.general.episodes": 160,
    "config.ermas": {"inner_main_iterations": 1, "inner_me_iterations": 1},
    "config.trainer": {"num_workers": 1, "train_batch_size": 400, "sgd_minibatch_size": 200},
}
FIG3 = {key: value for key, value in TINY.items() if key != "config.ermas"} | {
    "only": ["ppo", "ermas", "oracle"],
    "config.agent_policy.lr": 0.05,
    "config.planner_policy.lr": 0.05,
    "test_agents.general.episodes": 40,
    "methods.ermas.config.ermas": TINY["config.ermas"] | {"teams": 2, "epsilon_fractions": [1, 0]},
    "methods.ermas.config.trainer": TINY["config.trainer"] | {"num_envs_per_worker": 20},
    "methods.ermas.candidates": [{"ermas": {"initial_lambda": {"SWEEP": [8, 0]}}}],
    "shared_agents": True,
    "test.seeds": 2,
    "test.regret_seeds": 1,
    "test.conditions": {"perturb": [1], "concav": [], "action_perturb": []},
}

# Dies, with no chance to tidy up, when the eleventh run is about to record its figures.
KILLED = """
import json, os, signal, sys
from pathlib import Path
from ermas.figures.command import reproduce
replace, recorded = Path.replace, []
def dying(self, target):
    recorded.extend([target] * (Path(target).name == "figures.json"))
    if len(recorded) > 10:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
Path.replace = dying
reproduce("fig3", sys.argv[1], "quick", overrides=json.loads(sys.argv[2]))
"""


@pytest.fixture(scope="module")
def fig3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fig3")
    (result,) = reproduce("fig3", folder, "quick", overrides=FIG3, progress=False)
    assert not result.errors
    return folder


def trained_configs(folder, method):
    return [
        load_config(path).points[0].config
        for path in sorted(folder.glob(f"training/{method}/*/resolved.yaml"))
    ]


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
    tested = where(read_results(fig3 / "results.csv"), method="ermas")
    assert distinct(tested, "setting") == [max(scores, key=scores.get)]


@pytest.mark.slow
def test_candidate_that_diverges_is_reported_and_loses_the_validation(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plot_comparison", lambda *arguments: None)
    changes = {"only": ["ppo"], "test.seeds": 1, "test.tables": [0], "shared_agents": False}
    changes["methods.ppo.candidates"] = [{"agent_policy": {"lr": {"SWEEP": [1e38, 0.05]}}}]
    changes["audit.shares"] = []
    without_ermas = {k: v for k, v in FIG3.items() if not k.startswith("methods.ermas.")}
    (result,) = reproduce(
        "fig3", tmp_path, "quick", overrides=without_ermas | changes, progress=False
    )
    assert len(result.errors) == 1
    assert distinct(read_results(tmp_path / "results.csv"), "setting") == ["lr=0.05"]
    assert "| ppo | lr=1e+38 |  | failed |" in (tmp_path / "method.md").read_text("utf-8")


@pytest.mark.slow
def test_oracle_trains_under_each_condition_that_tests_it(fig3):
    games = {(each.env.perturb, each.env.dr) for each in trained_configs(fig3, "oracle")}
    assert games == {(0, -1), (1, -1), (0, 0.5)}
    rows = where(read_results(fig3 / "results.csv"), method="oracle")
    assert len(distinct(rows, "planner")) == len(rows)


@pytest.mark.slow
def test_audit_gives_a_range_at_each_share_of_the_episode(fig3):
    rows = read_results(fig3 / "audit.csv")
    assert [(row["method"], row["epsilon"]) for row in rows] == [
        (method, epsilon) for method in ("ppo", "ermas") for epsilon in (0, 1, 4)
    ]
    assert all(row["lower_bound"] <= row["worst_case"] for row in rows)
    assert all(row["max_regret"] <= row["epsilon"] + 1e-4 for row in rows)
    method = (fig3 / "method.md").read_text("utf-8")
    assert "only shows that the pipeline works" in method and str(fig3) not in method
    for name in ("results", "worst_case", "audit"):
        assert f"({name}.png)" in method and (fig3 / f"{name}.pdf").read_bytes()[:4] == b"%PDF"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_killed_figure_resumes_to_the_same_results_without_redoing_runs(fig3, tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED, tmp_path, json.dumps(FIG3)])
    assert process.returncode == -signal.SIGKILL
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("summary.json")}
    assert len(finished) > 10
    reproduce("fig3", tmp_path, "quick", overrides=FIG3, progress=False)
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    for name in ("results.csv", "validation.csv", "audit.csv"):
        assert (tmp_path / name).read_bytes() == (fig3 / name).read_bytes()


@pytest.mark.slow
def test_another_budget_does_not_overwrite_a_figure(fig3):
    with pytest.raises(InputError, match="holds fig3 at the quick budget"):
        reproduce("fig3", fig3, "standard", overrides=FIG3)


@pytest.mark.slow
def test_saved_preset_lists_the_same_runs(fig3):
    (saved,) = list_work(str(fig3 / "preset.yaml"), "quick")
    assert saved.rows == list_work("fig3", "quick", FIG3)[0].rows
    runs = sum(int(row[2]) for row in saved.rows if row[0].endswith(("train", "evaluate")))
    assert runs == len(list(fig3.rglob("summary.json")))


@pytest.mark.slow
def test_every_adversary_faces_the_same_frozen_planner(tmp_path):
    changes = {"seeds": 2, "config.general.ckpt_frequency_steps": 1600}
    reproduce("fig5", tmp_path, "quick", overrides=TINY | changes, progress=False)
    runs = sorted(tmp_path.glob("training/*/*"))
    kernels = [load_weights(str(run), "planner").tensors["logits/kernel"] for run in runs]
    assert len(runs) == 16 and all(np.array_equal(kernel, kernels[0]) for kernel in kernels)
    curves = read_results(tmp_path / "curves.csv")
    fixed = where(curves, family="fixed_lambda", setting="initial_lambda=0.1", seed=0)
    assert [row["steps"] for row in fixed] == list(range(400, 3201, 400))
    assert distinct(fixed, "mean_lambda") == [0.1]
    exact = {row["steps"]: row["max_regret"] for row in fixed if row["max_regret"] is not None}
    (final,) = where(read_results(tmp_path / "results.csv"), method=fixed[0]["method"], seed=0)
    assert list(exact) == [1600, 3200] and exact[1600] != exact[3200] == final["max_regret"]


@pytest.mark.parametrize("budget", ["quick", "standard", "paper"])
@pytest.mark.parametrize("figure", ["fig2", "fig3", "fig5"])
def test_shipped_methods_get_the_same_steps(figure, budget):
    maker = load_figures(figure, budget)[figure]
    trained = [work.config for work in maker.work() if work.stage.endswith("train")]
    # The exact method samples no steps.
    steps = {planner_steps(config) for config in trained if config.method_name != "exact"}
    assert max(steps) <= 1.01 * min(steps)


def test_figures_are_not_offered_as_training_presets():
    assert "fig3" in figure_presets()
    assert not any(name.startswith("figures/") for name in preset_names())


@pytest.mark.parametrize(
    ("figure", "budget", "overrides", "cause"),
    [
        ("fig9", "quick", [], "Choose from fig2"),
        ("fig3", "fast", [], "quick, standard, paper"),
        ("fig3", "quick", ["test.seed=2"], "Did you mean test.seeds"),
        ("fig3", "quick", ["methods.ppo.mian=true"], "Did you mean methods.ppo.main"),
        ("fig3", "quick", ["validation.tables=[1]"], "must differ from the test's"),
        ("fig3", "quick", ["validation.tables=[]"], "must be given with test.tables"),
        ("fig3", "quick", ["audit.adversaries.ermas.team=2"], "audit.adversaries: .*teams"),
        ("fig3", "quick", ["validation.first_seed=1"], "overlap"),
        ("fig3", "quick", ["only=[pop]"], "pop is none of"),
        ("fig3", "quick", ["test.conditions.action_perturb=[2]"], "at most 1"),
        ("fig3", "quick", ["methods.ppo.config.general.episodes=9"], "all methods share"),
        ("fig3", "quick", ["methods.ppo.config.ermas.epsilom=9"], "methods.ppo: .*epsilon"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, figure, budget, overrides, cause):
    with pytest.raises(InputError, match=cause):
        reproduce(figure, tmp_path / "out", budget, overrides=overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["only=[ppo]", "methods.ermas.config.ermas.epsilon=5"], "only leaves ermas out"),
        (["only=[ermas]", "config.ermas.epsilon=5"], "ermas has its own value"),
    ],
)
def test_an_override_that_no_run_would_read_is_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_figures("fig3", "quick", overrides)
