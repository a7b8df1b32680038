"""The nominal config: the game and the test agents, before any planner or condition is added.

It is made from a training config, by switching off all that only serves training.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ermas.config import Config, changed_keys, config_from_dict, load_config, stage_configs
from ermas.config.files import Files
from ermas.config.overrides import apply_overrides
from ermas.config.presets import Changes
from ermas.config.resolving import for_test_agents, resolve
from ermas.config.tree import leaves
from ermas.planners import Planner, game_values
from ermas.runs.inputs import content_key
from ermas_envs.errors import InputError

FIXED: dict[str, Any] = {
    "general.train_planner": False,
    "general.restore_tf_weights_planner": None,
    "trainer.seed": None,
    "stages": [],
}
"""What makes a run a test. Neither `--set` nor a condition may change it."""
TRAINING_SECTIONS = ("ermas", "method", "deviations", "planner_policy")
"""These return to their defaults."""

logger = logging.getLogger("ermas")


def values_of(config: Config) -> dict[str, Any]:
    """By dotted key."""
    return dict(leaves(config.to_dict()))


def last_stage(config: Config) -> Config:
    return (stage_configs(config)[-1][1] if config.stages else config).plain_run()


def nominal_config(config: Config, keep_agents: bool = False) -> Config:
    """The game without training aids, and with selfish agents that learn by plain PPO.

    With `keep_agents`, they start from the weights that `config` names, unless the game is a table.
    Weights that its `test_agents` section names are always kept.
    """
    values = last_stage(config).to_dict()
    if config.test_agents and config.test_agents.general.get("restore_tf_weights_agents"):
        keep_agents = True
    values["trainer"].pop("short_episodes", None)
    values = for_test_agents(values, values.get("test_agents", {}))
    values["metadata"] = {key: values["metadata"][key] for key in ("project", "entity")}
    plain = config_from_dict({key: values[key] for key in values if key not in TRAINING_SECTIONS})
    game = plain.env
    present = {key for key, value in game_values(game).items() if value is not None}
    present |= {key for key in game.task_keys() if key.startswith("task.")}
    off = {**game.training_aids, **game.planner_keys}
    changes = FIXED | {f"env.{key}": value for key, value in off.items() if key in present}
    changes |= {"general.train_agents": True, "general.num_training_agents": -1}
    is_table = game.markov_size() is not None or game.payoffs() is not None
    if is_table or not keep_agents:
        changes["general.restore_tf_weights_agents"] = None
    if is_table:  # Agents that share a policy are weak opponents there.
        changes["agent_policy.sharing"] = "separate"
    return plain.updated(changes)


def load_nominal_config(
    source: Path | Mapping[str, Any] | Config,
    overrides: Changes,
    bindings: Changes,
    strict: bool,
    *,
    folder: Path | None = None,
    warn_of_aids: bool = False,
) -> tuple[Config, list[str]]:
    """The config and warnings. `overrides` come last, so they can bring back what is switched off.

    A `Config` is that of a planner's own run, so the agents that it started from are not reused.
    Relative paths are looked for beside a file or else in `folder`, then in the working directory.
    """
    aids: list[str] = []
    if isinstance(source, Config):
        given = with_changes(source, overrides, Files(folder, bindings, False, ""))
        nominal = nominal_config(given)
    else:
        folder = source.parent if isinstance(source, Path) else folder
        nominal, aids = _from_file(source, overrides, bindings)
    files = Files(folder, bindings, strict, "")
    final = with_changes(nominal, overrides, files)
    if fixed := [key for key in changed_keys(nominal, final) if is_fixed(key, nominal)]:
        raise InputError(
            f"--set {fixed[0]}: is set by the evaluation. Choose planners with --planner, and "
            "seeds with --seed and --seeds."
        )
    still_off = set(aids).difference(changed_keys(nominal, final)) if warn_of_aids else set()
    advice = "is switched off in the test. To keep it, pass it with --set."
    return final, files.warnings + [f"{key} {advice}" for key in aids if key in still_off]


def shared_nominal_config(
    planners: Iterable[Planner], overrides: Changes, bindings: Changes, strict: bool
) -> tuple[Config, list[str]]:
    """The nominal config of the runs among `planners`, in whatever order they come, and warnings.

    The runs must have one game. If their agents learn differently, a run with a `test_agents`
    section is preferred, and then the one whose agents train longest.
    """
    runs = [
        (planner, *load_nominal_config(trained, overrides, bindings, strict, folder=planner.run))
        for planner in planners
        if (trained := planner.trained)
    ]
    if not runs:
        raise InputError("No planner is a run, so the game is unknown. Pass --config.")

    def rank(run: tuple[Planner, Config, list[str]]) -> tuple[bool, int, str]:
        planner, nominal, _ = run
        has_test = bool(planner.trained and planner.trained.test_agents)
        return has_test, nominal.general.episodes, json.dumps(content_key(nominal), sort_keys=True)

    chosen, nominal, warnings = max(runs, key=rank)
    for planner, other, _ in runs:
        if keys := game_differences(nominal, other):
            raise InputError(
                f"{chosen.source} and {planner.source} trained in different games, which differ "
                f"in {', '.join(keys[:4])}{' and more' * (len(keys) > 4)}. Name one game for all "
                "with --config."
            )
    if any(other.agent_policy != nominal.agent_policy for _, other, _ in runs):
        logger.info("New agents learn as in %s. To choose otherwise, pass --config.", chosen.source)
    return nominal, warnings


def _from_file(
    source: Path | Mapping[str, Any], overrides: Changes, bindings: Changes
) -> tuple[Config, list[str]]:
    """The nominal config, and the keys that it switches off."""
    given = load_config(source, overrides=overrides, bindings=bindings, strict=False)
    first, *others = (nominal_config(point.config, keep_agents=True) for point in given.points)
    if swept := [key for other in others for key in changed_keys(first, other)]:
        raise InputError(
            f"{given.where(swept[0])}: {swept[0]} is swept, but every planner needs the same "
            "test. Give it one value with --set, and vary it with --against."
        )
    return first, switched_off(last_stage(given.points[0].config), first)


def with_changes(config: Config, changes: Changes, files: Files) -> Config:
    """Like `Config.updated`, but `files` locates the paths among the changes."""
    return resolve(apply_overrides(config.to_dict(), changes), "config", files)


def switched_off(trained: Config, nominal: Config) -> list[str]:
    """The training aids and deviations that `trained` has, and `nominal` does not."""
    aids = {f"env.{key}" for key in trained.env.training_aids}
    keys = changed_keys(trained, nominal)
    return [key for key in keys if key in aids or key.startswith("deviations")]


def is_fixed(key: str, config: Config) -> bool:
    """Whether the key belongs to the planner, or to the evaluation itself."""
    sections = ("planner_policy.", "stages.", "curriculum", "pbt.")
    is_planners = key.removeprefix("env.") in config.env.planner_keys
    return key in FIXED or is_planners or key.startswith(sections)


def game_differences(first: Config, second: Config) -> list[str]:
    """The `env` keys that differ, aside from the planner's own keys and the training aids.

    Files count by their content.
    """
    old, new = (dict(leaves(content_key(config)["env"])) for config in (first, second))
    ignored = {*first.env.training_aids, *second.env.training_aids, *first.env.planner_keys}
    same_game = type(first.env) is type(second.env)
    keys = old | new if same_game else old
    return [f"env.{key}" for key in keys if key not in ignored and old.get(key) != new.get(key)]
