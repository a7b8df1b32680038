"""The commands, on a small nation."""

import json

import numpy as np
import pytest

import ermas
from ermas.reporting.command import write_report
from ermas_envs.errors import InputError

CAVEAT = "no guide to policy"
SMALL = {
    "env": {"env_name": "pandemic", "n_agents": 6, "episode_length": 20, "subsidy_interval": 8},
    "general": {"episodes": 12},
    "method": "ermas_paper",
    "ermas": {"inner_main_iterations": 1, "inner_me_iterations": 1},
    "trainer": {"num_workers": 1, "train_batch_size": 60, "sgd_minibatch_size": 60},
}
SMALL["trainer"]["evaluation_num_episodes"] = 2


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pandemic") / "run"
    ermas.train(folder, SMALL, seed=0, progress=False)
    return folder


def test_a_run_that_stops_inside_an_episode_resumes_exactly(run, tmp_path):
    ermas.train(tmp_path, SMALL, seed=0, overrides={"general.episodes": 6}, progress=False)
    ermas.train(tmp_path, seed=0, overrides={"general.episodes": 12}, progress=False)

    def rows(folder):
        lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
        return [{k: v for k, v in row.items() if not k.startswith("perf/")} for row in lines]

    assert len(rows(run)) == 4
    assert rows(tmp_path) == rows(run)


def test_a_run_has_a_picture_and_its_report_gives_the_caveat(run):
    with np.load(run / "dense_logs" / "final.npz") as log:
        assert log["infected"].shape == (21, 6)
    page = write_report(run).read_text()
    assert CAVEAT in page and "final-episode.png" in page and "stringency, days 16 to 19" in page


def test_only_a_sample_of_the_regions_is_checked_for_regret(run):
    summary = json.loads((run / "summary.json").read_text())
    checked = [key for key in summary if key.startswith("final_regret/")]
    assert checked == [f"final_regret/agent_{region}" for region in (0, 1, 3, 4)]


def test_built_in_planners_pay_what_they_say(tmp_path):
    planners = {"none": "no_subsidy", "some": "subsidy:5000"}
    rows = ermas.evaluate(tmp_path, planners, config=SMALL, progress=False).rows
    assert [row["subsidy/from_day_8"] for row in rows] == [0, 0.25]
    assert rows[0]["subsidy_per_person"] == 0 < rows[1]["subsidy_per_person"]
    assert CAVEAT in write_report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [("subsidy:5,000", "one amount"), ("subsidy:30000", "is 20,000"), ("subsidy:-1", "at least 0")],
)
def test_a_subsidy_that_cannot_be_paid_is_refused(tmp_path, source, cause):
    with pytest.raises(InputError, match=cause):
        ermas.evaluate(tmp_path, {"bad": source}, config=SMALL, progress=False)


@pytest.mark.slow
def test_an_audit_says_that_it_checked_a_sample(run, tmp_path):
    ermas.audit(run, [100.0], effort="quick", out=tmp_path, episodes=8, probe_iterations=2)
    record = json.loads((tmp_path / "audit.json").read_text())
    assert {len(team["regrets"]) for team in record["teams"]} == {4}
    assert any("measured for only 4 of the agents" in note for note in record["notes"])
    assert CAVEAT in write_report(tmp_path).read_text()
