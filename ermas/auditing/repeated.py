"""The audit of a planner in a repeated normal-form game, in episode units."""

from dataclasses import replace
from typing import cast

import torch

from ermas.auditing.findings import Findings
from ermas.auditing.grids import PLANNER_RETURN
from ermas.auditing.normal_forms import joint_findings
from ermas.auditing.request import Request
from ermas.engine.interface import flat_weights
from ermas.exact.normal_audit import Method, audit_normal_form
from ermas.exact.tables import Floats
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas_envs.device import CPU
from ermas_envs.normal_form.settings import NormalFormSettings


def audit_repeated(game: NormalFormSettings, planner: Weights, request: Request) -> Findings:
    rounds, strategy = game.episode_length, _strategy(game, planner)
    curve = audit_normal_form(
        game.payoffs(),
        request.epsilons(rounds),
        planner=-1,
        strategy=strategy,
        rounds=rounds,
        method=cast(Method, request.method),
    )
    note = f"ε and returns are sums over {rounds:,} rounds, for agents that remember no past round."
    return replace(joint_findings(PLANNER_RETURN, {None: curve}, strategy), notes=[note])


@torch.no_grad()
def _strategy(game: NormalFormSettings, weights: Weights) -> Floats:
    model = Blueprint.from_json(weights.description["model"]).build()
    flat = torch.from_numpy(flat_weights(model, weights)) if model.size else torch.zeros(1, 0)
    features = game.game_class()([game], 1, CPU).observe("planner").features
    inputs = torch.as_tensor(features).double()[None]
    logits = model.forward(model.named(flat.double()), inputs, critic=False).logits
    return logits.softmax(-1).numpy().ravel()
