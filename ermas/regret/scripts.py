"""A game's scripts as deviations: followed in a seat, and imitated by a probe's network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.engine.distributions import log_prob_and_entropy
from ermas.engine.interface import Engine
from ermas_envs import user_code
from ermas_envs.adapters.spaces import by_field
from ermas_envs.device import Array
from ermas_envs.errors import InputError
from ermas_envs.protocol import Game, Role

IMITATED_STEPS, FITTING_STEPS, FITTING_BATCH, FITTING_RATE = 16_000, 300, 256, 0.01
EXPLORED_SHARE = 0.02
"""An imitation learns a random action in this share of its steps, so that it still explores."""


class Scripted:
    """For `Engine.evaluate`: a probe follows the script in `names` [runs, teams, agents], if any.

    `followed` names the script of each of the teams' own agents, if any. `remembers`, which is
    for teams that follow none, keeps what each probe with a script saw and did.
    """

    def __init__(
        self,
        engine: Engine[Any],
        agents: Sequence[int],
        names: NDArray[Any],
        followed: Sequence[str] | None = None,
        remembers: bool = False,
    ):
        self._engine, self._probes = engine, len(agents)
        seats = np.full((*names.shape[:2], 1 + len(agents), engine.layout.agents), followed, object)
        seats[:, :, 1 + np.arange(len(agents)), agents] = names
        self._seats = seats.reshape(-1, engine.layout.agents)
        scripts = engine.team_settings(0)[0].scripts()
        self.scripts = {name: each for name, each in scripts.items() if (seats == name).any()}
        self.steps: list[tuple[NDArray[Any], ...]] | None = [] if remembers else None
        """Arrays with a row for each seat: the probe's place in `names`, features, mask, action."""

    def __bool__(self) -> bool:
        return bool(self.scripts)

    def __call__(self, game: Game, actions: Array) -> None:
        device, role = game.device, game.spec.agent
        features, masks = (None if a is None else device.get(a) for a in game.observe("agent"))
        normalisation = self._engine.normalisation("agent", game.members)
        chosen, active = device.get(actions), device.get(game.active)
        assert features is not None
        for name, script in self.scripts.items():
            member, seat = (a.repeat(game.envs) for a in np.nonzero(self._seats == name))
            env = member * game.envs + np.arange(len(member)) % game.envs
            member, seat, env = (a[active[env, seat] != 0] for a in (member, seat, env))
            if not len(env):
                continue
            seen, raw = features[env, seat], features[env, seat]
            mask = np.ones((len(env), role.logits), np.uint8) if masks is None else masks[env, seat]
            if normalisation:
                mean, scale = (each[member, seat] for each in normalisation)
                raw[:, : mean.shape[1]] = raw[:, : mean.shape[1]] * scale + mean
            with user_code.blamed(f"the script {name!r}"):
                answer = np.asarray(
                    script(by_field(role, raw, mask if role.masked else None)), float
                )
            chosen[env, seat] = answer = _checked(name, role, answer, mask)
            if self.steps is not None:
                probe = member - member // (1 + self._probes) - 1
                self.steps.append((probe, seen, mask, answer))
        device.write(actions, chosen)


def _checked(name: str, role: Role, actions: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """Kernels check no bounds, so no other action may reach them."""
    shape = len(mask), role.action_size
    if actions.shape != shape and (actions.shape, role.action_size) != (shape[:1], 1):
        raise InputError(f"the script {name!r} must return the shape {shape}, not {actions.shape}.")
    actions = actions.reshape(shape)
    low, high = np.transpose([*((0, size - 1) for size in role.heads), *role.bounds])
    choices, is_allowed = actions[:, : len(role.heads)], (low <= actions) & (actions <= high)
    if is_allowed.all():
        places = choices.astype(int) + np.cumsum([0, *role.heads])[:-1]
        is_allowed = (choices % 1 == 0) & (np.take_along_axis(mask, places, axis=1) != 0)
    if not is_allowed.all():
        wrong = ", ".join(f"{value:g}" for value in actions[is_allowed.all(axis=1).argmin()])
        raise InputError(f"the script {name!r} returns the action {wrong}, which is not allowed.")
    return actions


def imitations(engine: Engine[Any], agents: list[int], names: NDArray[Any], key: int) -> Tensor:
    """These agents' probes' weights. Where `names` has a script, they are fitted to its play.

    A network with a memory stays as it is.
    """
    model, weights = engine.models["agent"], engine.probe_weights(agents)
    scripted, spec = Scripted(engine, agents, names, remembers=True), engine.main.game.spec
    if not scripted or model.memory_size:
        return weights
    engine.evaluate(agents, key, max(IMITATED_STEPS // spec.episode_length, 2), scripted)
    probe, seen, masks, actions = map(np.concatenate, zip(*scripted.steps or (), strict=True))
    if model.role.features > seen.shape[1]:  # A shared policy sees its agent's index.
        seen = np.hstack([seen, np.eye(spec.n_agents)[np.array(agents)[probe % len(agents)]]])
    flat = weights.flatten(0, 2)
    for place in np.unique(probe):
        own = (each[probe == place] for each in (seen, masks, actions))
        flat[place] = _fitted(engine, flat[place], *own)
    return flat.view_as(weights)


@torch.enable_grad()
def _fitted(
    engine: Engine[Any],
    start: Tensor,
    seen: NDArray[Any],
    masks: NDArray[Any],
    actions: NDArray[Any],
) -> Tensor:
    """The weights under which these actions are likeliest."""
    model, random = engine.models["agent"], np.random.default_rng(0)
    role, weights = model.role, start[None].clone().requires_grad_()
    first, (low, high) = len(role.heads), np.reshape(role.bounds, (-1, 2)).T
    actions[:, first:] = (actions[:, first:] - low) / np.where(high > low, high - low, 1)
    allowed = np.split(masks * random.random(masks.shape), np.cumsum(role.heads), axis=1)[:-1]
    others = [head.argmax(axis=1) for head in allowed] + list(random.random((len(low), len(seen))))
    explores = random.random((len(seen), 1)) < EXPLORED_SHARE
    data = [
        start.new_tensor(a)
        for a in (seen, masks, np.where(explores, np.transpose(others), actions))
    ]
    optimiser = torch.optim.Adam([weights], FITTING_RATE)
    for step in range(FITTING_STEPS):
        optimiser.param_groups[0]["lr"] = FITTING_RATE * (1 - step / FITTING_STEPS)
        rows = random.integers(len(seen), size=FITTING_BATCH)
        features, mask, action = (each[rows] for each in data)
        outputs = model.forward(model.named(weights), features[None, None], critic=False).logits
        optimiser.zero_grad()
        (-log_prob_and_entropy(outputs[0, 0], action, mask, role)[0].mean()).backward()
        optimiser.step()
    return weights.detach()[0]
