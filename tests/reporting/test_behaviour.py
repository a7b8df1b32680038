"""What a report says that the players do, against policies and games whose answers are known."""

import base64
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from support.runs import PLAIN_PPO, TINY, checkpoint, normal_form, train

import ermas
from ermas.reporting.behaviour import behaviour_blocks
from ermas.reporting.command import write_report
from ermas.reporting.playing import play_checkpoint
from ermas.runs.store import CheckpointStore
from ermas_envs.protocol import Legend, PlayerLegend

SHOP = """
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

class Shop(ParallelEnv):
    metadata, possible_agents = {}, ["<b>buyer", "seller"]

    def observation_space(self, player):
        return spaces.Discrete(1)

    def action_space(self, player):
        if player == "seller":
            return spaces.Dict(price=spaces.Box(10, 30, ()))
        return spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return dict.fromkeys(self.agents, 0), {player: {} for player in self.agents}

    def step(self, actions):
        players, self.agents = self.agents, []
        paid = {"<b>buyer": float(actions["<b>buyer"]), "seller": float(actions["seller"]["price"])}
        flags = [dict.fromkeys(players, flag) for flag in (True, False)]
        return dict.fromkeys(players, 0), paid, *flags, {player: {} for player in players}
"""
LINEAR = {f"{role}_policy.model.custom_model": "ppo_linear" for role in ("agent", "planner")}


def texts(folder):
    found, parser = [], HTMLParser()
    parser.handle_data = lambda data: data.strip() and found.append(data)
    parser.feed(write_report(folder).read_text(encoding="utf-8"))
    return found


def after(page, text, count):
    return page[page.index(text) + 1 :][:count]


def give_biases(run, agents, planner):
    """Make the checkpoint's linear policies ignore their observations."""
    saved = checkpoint(run)
    for weights, bias in [(saved.agents, agents), (saved.planner, planner)]:
        for name, array in weights.tensors.items():
            weights.tensors[name] = np.zeros_like(array) + (bias if name == "logits/bias" else 0)
            weights.tensors[name] = weights.tensors[name].astype(np.float32)
    CheckpointStore(run / "ckpts").save(saved, keep=False)


@pytest.mark.slow
def test_a_grid_report_opens_with_the_moves_and_the_cells_that_they_lead_to(tmp_path):
    train(tmp_path, PLAIN_PPO | LINEAR | {"env.n_agents": 1, "env.max_time": 199})
    give_biases(tmp_path, agents=np.array([0, 50, 0]), planner=np.array([0, 0, 50]))
    page = texts(tmp_path)
    assert page.index("What the players do") < page.index("Results") < page.index("Training")
    assert after(page, "planner: move", 7) == ["nominal", "stay", "0%", "+1", "0%", "−1", "100%"]
    assert after(page, "agent 0: move", 7) == ["nominal", "stay", "0%", "+1", "100%", "−1", "0%"]
    (visits,) = play_checkpoint(tmp_path)[0]["nominal"]["visits"]
    html = (tmp_path / "report.html").read_text()
    first_map = base64.b64decode(re.search(r'svg\+xml;base64,([^"]*)', html)[1]).decode()
    assert first_map.index("planner's coordinate") < first_map.index("agent 0's coordinate")
    assert visits["shares"][2][0] >= 199 / 200


def test_the_worst_team_is_shown_beside_agents_that_have_learned_their_own_interest(tmp_path):
    payoffs = [[[1, 9], [1, 9]], [[0, 2], [0, 2]]]
    changes = {"ermas.teams": 2, "agent_policy.lr": 0.2, "general.episodes": 240}
    train(
        tmp_path / "run", changes, normal_form(tmp_path, payoffs) | {"env.layout": "players_last"}
    )
    give_biases(tmp_path / "run", agents=np.array([[50, 0], [0, 50]]), planner=np.zeros(2))
    played, *_ = play_checkpoint(tmp_path / "run")
    assert played["adversarial"]["actions"][0]["frequencies"] == [0, 1]
    assert played["adversarial"]["planner_return"] == 20
    assert played["nominal"]["actions"][0]["frequencies"][0] > 0.9


@pytest.mark.slow
def test_a_users_game_is_shown_in_its_own_words_and_left_out_once_its_module_is_gone(tmp_path):
    (tmp_path / "small_shop.py").write_text(SHOP)
    base = {key: value for key, value in TINY.items() if not key.startswith("env.")}
    base |= {"env.factory": f"{tmp_path / 'small_shop.py'}:Shop", "env.planner": "seller"}
    train(run := tmp_path / "run", PLAIN_PPO | LINEAR, base)
    # The price is certain, and three quarters of the way up its range.
    give_biases(run, agents=np.array([0, 0, 50]), planner=np.array([np.log(3), 30]))
    page = texts(run)
    assert after(page, "<b>buyer", 7) == ["nominal", "5", "0%", "6", "0%", "7", "100%"]
    assert after(page, "24 to 26", 1) == ["100%"] and after(page, "mean", 1) == ["25"]
    (tmp_path / "small_shop.py").unlink()
    page = texts(run)
    assert "small_shop" in after(page, "What the players do", 1)[0] and "Training" in page


def test_an_audit_lists_its_witness_with_the_games_labels(tmp_path):
    (game := tmp_path / "exit.nfg").write_text(
        'NFG 1 R "" { "Firm" "State" } { { "comply" "<evade>" } { "audit" } }\n2 5 1 0'
    )
    ermas.audit(game, [0, 1], planner="State", strategy=[1], out=tmp_path / "audit")
    page = texts(tmp_path / "audit")
    assert after(page, "Joint actions, worst at ε = 0", 4)[2:] == ["0 (comply)", "1"]
    assert after(page, "Joint actions, worst at ε = 1", 4)[2:] == ["1 (<evade>)", "1"]


def test_rare_and_unlisted_choices_share_one_bar():
    listed = {"labels": list("abcdefghijklm"), "frequencies": [0.6, 0.2, *[0.001] * 11]}
    *_, cards, _ = behaviour_blocks(
        {"x": {"name": "", "actions": [{"player": "p"} | listed]}}, Legend([])
    )
    assert cards.cards[0].rows == [("a", [0.6]), ("b", [0.2]), ("all others", [pytest.approx(0.2)])]


def test_an_audits_numbered_actions_get_the_games_words_and_equal_labels_add_up():
    legend = Legend([PlayerLegend("firm", {"": ["wait", "buy", "buy"]}), PlayerLegend("state", {})])
    numbered = {"player": "agent 0", "labels": ["0", "1", "2"], "frequencies": [0.25, 0.25, 0.5]}
    *_, cards, _ = behaviour_blocks({"x": {"name": "", "actions": [numbered]}}, legend)
    (card,) = cards.cards
    assert (card.title, card.rows) == ("firm", [("wait", [0.25]), ("buy", [0.75])])


@pytest.mark.parametrize("is_exact", [False, True])
def test_regret_is_called_exact_only_where_it_is(tmp_path, is_exact):
    train(tmp_path, {"ermas.regret": "pool" if is_exact else "probe", "general.episodes": 12})
    shutil.rmtree(tmp_path / "ckpts")
    summary = json.loads((tmp_path / "summary.json").read_text())
    (tmp_path / "summary.json").write_text(
        json.dumps(summary | {"final_regret_is_exact": is_exact})
    )
    page = texts(tmp_path)
    assert ("regret, exact" in page) == ("Regret: exact" in page) == is_exact
    assert ("regret, at least" in page) == ("Regret: at least this much" in page) != is_exact
