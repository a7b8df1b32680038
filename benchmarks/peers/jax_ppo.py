"""Fully jitted PPO in the style of PureJaxRL: `python -m benchmarks.peers.jax_ppo [SEEDS]`.

One compiled function plays a batch, estimates advantages and updates both policies, for all seeds.
Arrays keep their rows on the last axis, where XLA's CPU code vectorises best.
"""

import json
import sys
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from benchmarks.peers import work
from ermas_envs.grid.nmatrix import NMatrixGame
from ermas_envs.registry import parse_settings

PLAYERS = work.AGENTS + 1
MOVES = 3
STEPS = work.BATCH // work.ENVIRONMENTS
SEATS = {"agent": slice(0, work.AGENTS), "planner": slice(work.AGENTS, PLAYERS)}

Tree = Any


class Run(NamedTuple):
    """One seed's whole state."""

    key: Array
    learners: dict[str, Tree]
    """For each role: its weights, Adam's two moments, and Adam's step count."""
    position: Array
    """[players, environments]"""
    clock: Array
    returns: Array
    """[players]: mean return so far in this episode. The environments run in lockstep."""
    last_returns: Array
    """[players]: mean return of the latest finished episodes."""


def new_tower(key: Array, outputs: int) -> Tree:
    glorot = jax.nn.initializers.glorot_uniform()
    shapes = (work.HIDDEN, PLAYERS), (outputs, work.HIDDEN)
    pairs = zip(random.split(key), shapes, strict=True)
    return [(glorot(key, shape), jnp.zeros((shape[0], 1))) for key, shape in pairs]


def new_run(key: Array) -> Run:
    key, start, *keys = random.split(key, 6)
    learners = {}
    for role in SEATS:
        weights = {"logits": new_tower(keys.pop(), MOVES), "value": new_tower(keys.pop(), 1)}
        zeros = jax.tree.map(jnp.zeros_like, weights)
        learners[role] = weights, zeros, zeros, jnp.zeros(())
    position = random.randint(start, (PLAYERS, work.ENVIRONMENTS), 0, work.WIDTH)
    unknown = jnp.full(PLAYERS, jnp.nan, jnp.float32)
    return Run(key, learners, position, jnp.zeros((), int), jnp.zeros(PLAYERS), unknown)


def tower(layers: Tree, position: Array) -> Array:
    """[players, rows] → [outputs, rows]"""
    (first, first_bias), (second, second_bias) = layers
    hidden = jax.nn.relu(first @ position.astype(jnp.float32) + first_bias)
    return jnp.asarray(second @ hidden + second_bias)


def play(payoffs: Array, run: Run) -> tuple[Run, tuple[Array, ...]]:
    """A batch of positions, actions and rewards [steps, players, environments], and its ends."""
    key, action_key, start_key = random.split(run.key, 3)
    draws = random.uniform(action_key, (STEPS, *run.position.shape))
    # An episode is longer than a batch, so at most one starts in it.
    start = random.randint(start_key, run.position.shape, 0, work.WIDTH)

    def step(position: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        draw, done = inputs
        chosen = []
        for role, seats in SEATS.items():  # The agents see the same, so one pass serves them all.
            odds = jax.nn.softmax(tower(run.learners[role][0]["logits"], position), axis=0)
            chosen.append((draw[seats] > odds[0]).astype(int) + (draw[seats] > odds[0] + odds[1]))
        actions = jnp.concatenate(chosen)
        reached = jnp.clip(position + (actions == 1) - (actions == 2), 0, work.WIDTH - 1)
        return jnp.where(done, start, reached), (position, actions, reached)

    ends = (run.clock + 1 + jnp.arange(STEPS)) % work.EPISODE_LENGTH == 0
    position, (positions, actions, reached) = lax.scan(step, run.position, (draws, ends))
    rewards = payoffs[tuple(reached.swapaxes(0, 1))].swapaxes(1, 2)
    after_end = jnp.cumsum(ends) - ends > 0
    before = run.returns + ~after_end @ rewards.mean(2)
    run = run._replace(
        key=key,
        position=position,
        clock=(run.clock + STEPS) % work.EPISODE_LENGTH,
        returns=jnp.where(ends.any(), after_end @ rewards.mean(2), before),
        last_returns=jnp.where(ends.any(), before, run.last_returns),
    )
    return run, (positions, actions, rewards, ends)


def advantages(rewards: Array, values: Array, ends: Array) -> Array:
    """GAE. Rewards are [steps, seats, environments], and values [steps + 1, 1, environments]."""
    discounts = work.GAMMA * ~ends
    errors = rewards + discounts[:, None, None] * values[1:] - values[:-1]

    def back(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        now = inputs[0] + inputs[1] * work.GAE_LAMBDA * later
        return now, now

    return lax.scan(back, jnp.zeros_like(errors[0]), (errors, discounts), reverse=True)[1]


def log_probability(log_odds: Array, actions: Array) -> Array:
    return jnp.where(actions == 0, log_odds[0], jnp.where(actions == 1, log_odds[1], log_odds[2]))


def loss(weights: Tree, role: str, rows: tuple[Array, ...]) -> Array:
    positions, actions, old_log_probability, old_values, advantage, targets = rows
    log_odds = jax.nn.log_softmax(tower(weights["logits"], positions), axis=0)
    ratio = jnp.exp(log_probability(log_odds, actions) - old_log_probability)
    surrogate = jnp.minimum(ratio * advantage, ratio.clip(1 - work.CLIP, 1 + work.CLIP) * advantage)
    values = tower(weights["value"], positions)
    clipped = old_values + (values - old_values).clip(-work.VALUE_CLIP, work.VALUE_CLIP)
    error = jnp.maximum((values - targets) ** 2, (clipped - targets) ** 2)
    entropy = -(jnp.exp(log_odds) * log_odds).sum(0).mean()
    return (work.VALUE_COEFF * error - surrogate).mean() - work.ENTROPY_COEFF[role] * entropy


def adam_step(role: str, learner: Tree, rows: tuple[Array, ...]) -> tuple[Tree, None]:
    weights, mean, square, count = learner
    gradient = jax.grad(loss)(weights, role, rows)
    norm = jnp.sqrt(sum((part**2).sum() for part in jax.tree.leaves(gradient)))
    scale, count = work.GRADIENT_CLIP / jnp.maximum(norm, work.GRADIENT_CLIP), count + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * scale * g, mean, gradient)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * (scale * g) ** 2, square, gradient)
    rate = work.LEARNING_RATE[role] * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(lambda w, m, s: w - rate * m / (s**0.5 + 1e-8), weights, mean, square)
    return (weights, mean, square, count), None


def as_rows(array: Array) -> Array:
    """[steps, ·, environments] → [·, steps × environments]"""
    return array.swapaxes(0, 1).reshape(array.shape[1], -1)


def iteration(payoffs: Array, run: Run) -> Run:
    run, (positions, actions, rewards, ends) = play(payoffs, run)
    key, order_key = random.split(run.key)
    # Shuffling runs of 25 steps, as the published trainer does, needs only a short sort.
    runs = random.permutation(order_key, work.BATCH // 25)[:, None]
    first = runs // work.ENVIRONMENTS * 25 * work.ENVIRONMENTS + runs % work.ENVIRONMENTS
    order = (first + work.ENVIRONMENTS * jnp.arange(25)).reshape(work.MINIBATCHES, -1)
    seen = as_rows(jnp.concatenate([positions, run.position[None]]))
    learners = {}
    for role, seats in SEATS.items():
        weights = run.learners[role][0]
        values = tower(weights["value"], seen).reshape(STEPS + 1, 1, -1)
        advantage = as_rows(advantages(rewards[:, seats], values, ends))
        played, taken, values = (
            seen[:, : work.BATCH],
            as_rows(actions[:, seats]),
            as_rows(values[:-1]),
        )
        old = log_probability(jax.nn.log_softmax(tower(weights["logits"], played), axis=0), taken)
        standard = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        rows = played, taken, old, values, standard, advantage + values
        minibatches = tuple(column[:, order].swapaxes(0, 1) for column in rows)
        learners[role], _ = lax.scan(partial(adam_step, role), run.learners[role], minibatches)
    return run._replace(key=key, learners=learners)


def measure(seeds: int = 1, iterations: int = 200, first_seed: int = 0) -> dict[str, Any]:
    """Steps/s over all seeds, compilation aside, and the learning curve.

    The curve has a point for each iteration once an episode has finished. Its returns are means
    over the latest finished episodes, with one entry for each seed.
    """
    table = NMatrixGame.payoffs(parse_settings(work.ENV_SECTION))  # type: ignore[arg-type]
    payoffs = jnp.asarray(table.reshape(*[work.WIDTH] * PLAYERS, PLAYERS), jnp.float32)
    began = time.perf_counter()
    runs = jax.vmap(new_run)(jax.vmap(random.key)(first_seed + jnp.arange(seeds)))
    advance = jax.jit(jax.vmap(partial(iteration, payoffs)))
    advance(runs).last_returns.block_until_ready()
    start, curve = time.perf_counter(), []
    for done in range(1, iterations + 1):
        runs = advance(runs)
        returns = np.asarray(runs.last_returns)  # Waits for the iteration.
        if not np.isnan(returns).any():
            point = {"seconds": time.perf_counter() - start, "steps_per_seed": done * work.BATCH}
            means = {f"{role}_return": returns[:, s].mean(1).tolist() for role, s in SEATS.items()}
            curve.append(point | means)
    speed = seeds * iterations * work.BATCH / (time.perf_counter() - start)
    return {"steps_per_s": speed, "seeds": seeds, "startup_s": start - began, "curve": curve}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:]))))
