"""The exact audit of a planner in a game with a table of its states."""

import io
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from ermas.auditing import behaviour
from ermas.auditing.behaviour import Behaviour
from ermas.auditing.findings import PLANNER_RETURN, Findings, exact_point
from ermas.auditing.headroom import Headroom, add_limits, grid_ends, grid_max_min
from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated, is_recurrent
from ermas.exact.arrays import Floats, marginal
from ermas.exact.markov.audit import audit_markov, worst_of_all_play
from ermas.exact.markov.limit import ignores_planner
from ermas.exact.markov.profiles import Witness
from ermas.exact.markov.tables import fix_planner
from ermas.exact.markov.witness_file import save_witnesses
from ermas.exact.selfish import SELFISH_ITERATIONS, selfish_policies
from ermas.regret.exact import Strategies
from ermas.runs.files import write_atomically
from ermas_envs.grid.keys import GridSettings
from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import GameSettings

WITNESS_FILE, PLANNER_FILE = "witnesses.safetensors", "planner.npy"
SELFISH_DISCOUNT = 0.95
LOOSE_LIMIT = (
    "In this game a planner can reward or punish the agents, so at a small ε the upper end of "
    "'best possible' is loose. Its lower end is the best worst case at any regret."
)


def audit_grid(seated: Seated, epsilons: list[float], request: Request) -> Findings:
    strategies = Strategies(seated.config.env)
    game, planner = strategies.game, strategies.planner(seated.planner)
    tabular = [agents for agents in seated.teams if not is_recurrent(agents)]
    teams = [team for agents in tabular for team in strategies.agents(agents)]
    points = audit_markov(game, planner, epsilons, teams, effort=request.effort)
    play = _Play(seated.config.env, game, planner)
    curve, witnesses, worst = [exact_point(point) for point in points], {}, []
    for point, entry in zip(points, curve, strict=True):
        calm = point.without_threats.witness if point.without_threats else None
        if point.witness:
            witnesses[entry["witness"]] = point.witness
            if calm:
                witnesses[f"{entry['witness']} without threats"] = calm
            name = "the witness without threats" if calm else "the witness"
            played = play.of_witness(calm or point.witness)
            worst.append({"epsilon": point.epsilon, "name": name} | played)
    uniform = np.full_like(planner, 1 / planner.shape[1])
    if request.with_uniform and not np.allclose(planner, uniform, rtol=1e-12, atol=0):
        beside = audit_markov(game, uniform, epsilons, effort=request.effort, threats=False)
        for point, entry in zip(beside, curve, strict=True):
            entry["uniform"] = point.worst_case

    settings = seated.config.env
    ends = grid_ends(settings, tuple(epsilons), request.effort)
    add_limits(curve, dict(zip(epsilons, ends, strict=True)))
    at_any_regret = {
        "planner": worst_of_all_play(game, planner),
        "uniform": worst_of_all_play(game, uniform),
        "upper_limit": grid_max_min(settings).limit,
    }

    def save_planner(path: Path) -> None:
        np.save(content := io.BytesIO(), planner)
        write_atomically(path, content.getvalue())

    files = {WITNESS_FILE: lambda path: save_witnesses(path, witnesses), PLANNER_FILE: save_planner}
    nominal = {"name": behaviour.SELFISH_LEARNERS} | play.of_selfish_learners()
    details: dict[str, Any] = {"effort": request.effort, "learned_teams": len(teams)}
    details["behaviour"] = {"nominal": nominal, "worst_case": worst}
    details["at_any_regret"] = at_any_regret
    notes = [_headroom_note(**at_any_regret)] + [LOOSE_LIMIT] * (not ignores_planner(game))
    kept = files if request.keep_witnesses else {}
    return Findings("backward induction", PLANNER_RETURN, curve, notes, details, kept)


def _headroom_note(planner: float, uniform: float, upper_limit: float) -> str:
    note = (
        f"Against agents with any regret, no planner's worst case is above {upper_limit:.7g}. "
        f"This planner's is {planner:.7g}, and the uniform planner's is {uniform:.7g}"
    )
    if upper_limit - uniform <= 1e-9 * max(abs(upper_limit), abs(uniform)):
        return f"{note}."
    share = Headroom(uniform, upper_limit).share(planner)
    return f"{note}: it has {share + 1e-12:.1%} of what can be won over that."


class _Play:
    """Exact frequencies of states and actions, by one forward pass over an episode."""

    def __init__(self, settings: GameSettings, game: MarkovGame, planner: Floats):
        self._settings, self._game, self._planner = settings, game, planner
        self._tables = fix_planner(game, planner)
        self._shape = game.next_state.shape[:-1]

    def of_witness(self, witness: Witness) -> Behaviour:
        times, joint_actions = range(self._game.horizon), self._tables.successor.shape[2]
        passes = [
            self._occupancy(profile.policy.dense(time, joint_actions) for time in times)
            for profile in witness.profiles
        ]
        chosen, reached = (
            np.tensordot(witness.weights, each, 1) for each in zip(*passes, strict=True)
        )
        return self._described(chosen, reached)

    def of_selfish_learners(self) -> Behaviour:
        game, tables = self._game, self._tables
        values = np.zeros((game.n_agents, game.states))

        def action_values(joint: Floats) -> Floats:
            """One more sweep of discounted policy evaluation."""
            reached = game.rewards.T[:-1] + SELFISH_DISCOUNT * values
            worth = np.einsum("nskj,sk->nsj", reached[:, tables.successor], tables.chance)
            values[:] = np.einsum("nsj,sj->ns", worth, joint.reshape(game.states, -1))
            return np.asarray(worth.reshape(game.n_agents, *self._shape))

        iterations = min(SELFISH_ITERATIONS, max(int(3e8) // tables.successor.size, 10))
        joint = selfish_policies(action_values, self._shape, iterations)
        return self._described(*self._occupancy(repeat(joint, game.horizon)))

    def _occupancy(self, policies: Iterable[Floats]) -> tuple[Floats, Floats]:
        """The share of steps with each state and joint action, and that reach each state."""
        game, tables = self._game, self._tables
        now, chosen, reached = game.start, np.zeros(self._shape), np.zeros(game.states)
        for policy in policies:
            flow = (now[:, None] * policy.reshape(game.states, -1)).reshape(self._shape)
            chosen += flow
            for axis in range(1, flow.ndim) if game.slip else ():
                flow = (1 - game.slip) * flow + game.slip * flow.mean(axis, keepdims=True)
            mass = tables.chance[:, :, None] * flow.reshape(game.states, 1, -1)
            now = np.bincount(tables.successor.ravel(), mass.ravel(), game.states).astype(float)
            reached += now
        return chosen / game.horizon, reached / game.horizon

    def _described(self, chosen: Floats, reached: Floats) -> Behaviour:
        game, settings = self._game, self._settings
        frequencies = {f"agent {i}": marginal(chosen, i + 1) for i in range(game.n_agents)}
        frequencies["planner"] = marginal(chosen, 0) @ self._planner
        described = {
            "planner_return": float(game.horizon * reached @ game.rewards[:, -1]),
            "actions": [behaviour.action_frequencies(*each) for each in frequencies.items()],
        }
        if isinstance(settings, GridSettings):
            cells = np.bincount(game.seen[:, 0], reached, settings.cells).astype(float)
            described["visits"] = behaviour.visit_maps(
                cells.reshape((settings.env_width,) * settings.axes)
            )
        return described
