"""The bench: one config for the game and the test agents, which every planner then sits in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ermas.config import Config, Loaded, changed_keys, config_from_dict, load_config, stage_configs
from ermas.evaluation.games import (
    FRESH_AGENTS,
    LEARNED_POLICY,
    NOMINAL_GAME,
    applicable,
    is_tabular,
)
from ermas_envs.errors import InputError

FIXED: dict[str, Any] = {
    "general.train_planner": False,
    "general.restore_tf_weights_planner": None,
    "trainer.seed": None,
    "stages": [],
}
"""What makes a run a test. Neither `--set` nor a condition may change it."""

Changes = Sequence[str] | Mapping[str, Any]


def last_stage(config: Config) -> Config:
    return (stage_configs(config)[-1][1] if config.stages else config).plain_run()


def bench_of(config: Config, keep_agents: bool = False) -> Config:
    """The nominal game, with selfish agents that learn by plain PPO, from a training config."""
    values = last_stage(config).to_dict()
    values["metadata"] = {key: values["metadata"][key] for key in ("project", "entity")}
    plain = config_from_dict(values | {"ermas": {}, "planner_policy": {}})
    changes = FIXED | applicable(NOMINAL_GAME | LEARNED_POLICY, plain)
    changes |= {"general.train_agents": True, "general.num_training_agents": -1}
    if not keep_agents:
        changes["general.restore_tf_weights_agents"] = None
    if is_tabular(plain):
        changes |= FRESH_AGENTS
    return plain.updated(changes)


def load_bench(
    source: Path | Mapping[str, Any] | Config, overrides: Changes, bindings: Changes, strict: bool
) -> tuple[Config, list[str]]:
    """The bench and warnings. `overrides` come last, so they can bring back what is switched off.

    A `Config` is that of a planner's own run, so the agents that it started from are not reused.
    """
    is_run = isinstance(source, Config)
    written = source.to_dict() if isinstance(source, Config) else source
    given = load_config(written, overrides=overrides, bindings=bindings, strict=False)
    benches = [bench_of(point.config, keep_agents=not is_run) for point in given.points]
    if swept := next(filter(None, (changed_keys(benches[0], other) for other in benches)), None):
        raise InputError(
            f"{given.where(swept[0])}: {swept[0]} is swept, but every planner needs the same "
            "test. Give it one value with --set, and vary it with --against."
        )
    final = load_config(benches[0].to_dict(), overrides=overrides, bindings=bindings, strict=strict)
    bench = final.points[0].config
    for key in changed_keys(benches[0], bench):
        if is_fixed(key):
            raise InputError(
                f"{final.where(key)}: {key} is set by the evaluation. Choose planners with "
                "--planner, and seeds with --seed and --seeds."
            )
    unbound = [warning for warning in final.warnings if not warning.startswith("--bind")]
    return bench, unbound + ([] if is_run else _switched_off(given, bench))


def give_other_agents(first: Config, second: Config) -> bool:
    """Whether the benches of two runs differ in the test agents' learner or budget."""
    keys = changed_keys(bench_of(first), bench_of(second))
    return any(key.startswith(("agent_policy.", "general.", "trainer.")) for key in keys)


def is_fixed(key: str) -> bool:
    sections = ("planner_policy.", "stages.", "curriculum", "pbt.")
    return key in FIXED or key in LEARNED_POLICY or key.startswith(sections)


def _switched_off(given: Loaded, bench: Config) -> list[str]:
    keys = changed_keys(last_stage(given.points[0].config), bench)
    return [
        f"{given.where(key)}: {key} is switched off in the test. To keep it, pass it with --set."
        for key in keys
        if key in NOMINAL_GAME
    ]
