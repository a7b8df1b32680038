"""From a tree without sweeps to a `Config`: defaults, validation, overrides and stages."""

from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError, model_validator

from ermas.config.curriculum import check_curriculum
from ermas.config.defaults import defaults_of
from ermas.config.files import Files
from ermas.config.legacy import without_legacy
from ermas.config.messages import blame, explain, first_fault
from ermas.config.naming import is_built_in, is_published, with_named_method
from ermas.config.overrides import apply_changes
from ermas.config.schema import STAGE_SECTIONS, Settings, Stage
from ermas.config.spelling import for_validation, plain, respell
from ermas.config.tree import Tree, item_name, key_in, leaves, merge, place_of
from ermas.config.warpdrive import translate
from ermas_envs.protocol import GameSettings, SettingError
from ermas_envs.registry import game_name, parse_settings, settings_class
from ermas_envs.tasks import task_of
from ermas_envs.user_code import is_reference, with_located_code

_STAGE_KEYS = (*STAGE_SECTIONS, "method")
_BUDGETS = ("episodes", "schedule_episodes")


class Config(Settings):
    """Every value in force for one run."""

    def updated(self, changes: Mapping[str, Any]) -> "Config":
        """A validated copy with some dotted keys changed, such as `{"trainer.seed": 3}`.

        A relative path or a module among the changes is located as `load_config` would.
        """
        values = self.to_dict()
        tree = apply_changes(values, changes)
        old = {value for _, value in leaves(values) if isinstance(value, str)}
        new = {value for _, value in leaves(tree) if isinstance(value, str)} - old
        files = Files(None, (), strict=False, source="", named=old)
        relative = (text for text in new if not Path(text).is_absolute())
        names_files = any(map(is_reference, new)) or any(map(files.find_file, relative))
        return resolve(tree, files=files if names_files else None)

    @model_validator(mode="after")
    def _curriculum_can_be_played(self) -> Self:
        tasks = []
        for index, stage in enumerate(self.curriculum):
            try:
                tasks.append(task_of(self.env, for_validation(stage.env)))
            except (SettingError, ValidationError) as error:
                fault = first_fault(error)
                raise SettingError(("curriculum", index, "env", *fault.key), str(fault)) from None
        check_curriculum(self.curriculum, tasks)
        return self


def config_from_dict(mapping: Mapping[str, Any]) -> Config:
    """The config of one point. Paths stay as given: `load_config` binds and locates them."""
    tree = translate(respell(mapping), "")[0]
    return resolve(with_named_method(tree, is_published(tree)))


def stage_configs(config: Config) -> list[tuple[str, Config]]:
    """Each stage's name and whole config, in order. Empty if the config has no stages."""
    trees = stage_trees(config, config.to_dict())
    return [
        (stage.name, resolve(tree, is_stage=True))
        for stage, tree in zip(config.stages, trees, strict=True)
    ]


def resolve(
    tree: Tree, source: str = "", files: Files | None = None, is_stage: bool = False
) -> Config:
    """Validate a respelt tree over its game's defaults. `source` is the place of last resort.

    With `files`, paths become absolute and are checked. In a stage whose planner has no choice,
    such as a free market before the taxes, nobody commits.
    """
    tree = with_named_method(_tidy(tree))
    if is_built_in(method := tree.get("method") or "ppo") and isinstance(
        tree.get("ermas", {}), dict
    ):
        is_valid = isinstance(tree.get("ermas", {}).get("use_ermas", False), int)
        tree = merge(tree, {"ermas": {"use_ermas": method != "ppo"}}) if is_valid else tree
    env = _game_settings(tree, source)
    env = files.game(env, tree) if files else env
    defaults = _game_defaults(env, tree, source)
    if _commits(merge(defaults, tree)):
        if is_stage and not env.spec().planner.has_choice:
            tree = merge(tree, {"general": {"planner_commits": False}})
        else:
            defaults = defaults_of(env, tree, commits=True)
    tree = merge(defaults, tree)
    try:
        config = Config.model_validate({**for_validation(tree), "env": env})
    except ValidationError as error:
        raise explain(error, Config, tree, (), source) from None
    general = files.weights(config.general, tree) if files else config.general
    config = config.model_copy(update={"general": general})
    config = with_located_code(config, files.find) if files else config
    if config.test_agents:
        resolve(for_test_agents(config.to_dict(), tree["test_agents"]), source)
    stages = [
        _checked_stage(config, tree, index, merged, source, files)
        for index, merged in enumerate(stage_trees(config, tree))
    ]
    return config.model_copy(update={"stages": tuple(stages)})


def _commits(tree: Tree) -> bool:
    """False for a value that is no boolean, which validation goes on to refuse."""
    with suppress(ValidationError, LookupError, TypeError):
        return TypeAdapter(bool).validate_python(plain(tree["general"]["planner_commits"]))
    return False


def for_test_agents(values: Tree, test_agents: Tree | None) -> Tree:
    """A run's values, with its `test_agents` section laid over them."""
    tree: Tree = merge({**values, "stages": [], "test_agents": None}, _tidy(test_agents or {}))
    return tree


def stage_trees(config: Config, tree: Tree) -> list[Tree]:
    """The stages of `tree`, each merged over `config` and with its share of the budget."""
    if not config.stages:
        return []
    base = {**config.to_dict(), "stages": []}
    shares = [stage.share for stage in config.stages]
    totals = {key: total for key in _BUDGETS if (total := getattr(config.general, key))}
    budgets = {key: _split(total, shares) for key, total in totals.items()}
    trees = []
    for index, stage in enumerate(tree["stages"]):
        changes = {key: value for key, value in _tidy(stage).items() if key in _STAGE_KEYS}
        budget = {"general": {key: parts[index] for key, parts in budgets.items()}}
        trees.append(merge(merge(base, _components_by_name(changes)), budget))
    return trees


def _split(total: int, shares: list[float]) -> list[int]:
    """Parts in proportion, which add up to `total` unless one had to be raised to 1."""
    ends = list(accumulate(map(Fraction, shares)))
    marks = [round(total * end / ends[-1]) for end in ends]
    return [max(1, end - start) for start, end in zip([0, *marks], marks, strict=False)]


def _tidy(tree: Tree) -> Tree:
    """Without empty sections and legacy keys, and with components as a list."""
    sections = Config.model_fields
    tree = {key: value for key, value in tree.items() if value is not None or key not in sections}
    tree, _ = without_legacy(tree)
    for name in ("agent_policy", "planner_policy"):
        policy = tree.get(name)
        model = policy.get("model") if isinstance(policy, dict) else None
        if isinstance(model, dict) and model.get("custom_model_config", {}) is None:
            tree[name] = {**tree[name], "model": {**model, "custom_model_config": {}}}
    env = tree.get("env")
    if isinstance(env, dict) and isinstance(env.get("components"), dict):
        tree["env"] = {**env, "components": [{k: v} for k, v in env["components"].items()]}
    if isinstance(tree.get("stages"), list):
        tree["stages"] = [_tidy(s) if isinstance(s, dict) else s for s in tree["stages"]]
    return tree


def _components_by_name(changes: Tree) -> Tree:
    """A stage's list of components as a mapping, which `merge` matches by name."""
    items = changes.get("env", {}).get("components")
    if not isinstance(items, list) or not all(map(item_name, items)):
        return changes
    named: Tree = {}
    for item in items:
        named |= item if isinstance(item, dict) else {item: None}
    return {**changes, "env": {**changes["env"], "components": named}}


def _game_settings(tree: Tree, source: str) -> GameSettings:
    section = tree.get("env", {})
    if not isinstance(section, dict):
        raise blame(tree, ("env",), "must be a section of `key: value` lines.", source)
    try:
        return parse_settings(for_validation(section))
    except SettingError as error:
        raise explain(error, GameSettings, tree, ("env",), source) from None
    except ValidationError as error:
        raise explain(error, settings_class(game_name(section)), tree, ("env",), source) from None


def _game_defaults(env: GameSettings, tree: Tree, source: str) -> Tree:
    """A game may refuse a key only once it is asked for its sizes, or is played."""
    try:
        env.spec()
        return defaults_of(env, tree)
    except SettingError as error:
        raise explain(error, type(env), tree, ("env",), source) from error.__cause__


def _checked_stage(
    config: Config, tree: Tree, index: int, merged: Tree, source: str, files: Files | None
) -> Stage:
    """Validate one stage. It keeps the keys that it was given, with their paths made absolute."""
    stage = tree["stages"][index]
    given = {name: plain(stage.get(name, {})) for name in STAGE_SECTIONS}
    for key in given["general"].keys() & _BUDGETS:
        problem = f"a stage gets its share of general.{key}. Set that, or the stage's share."
        raise blame(tree, ("stages", index, "general", key), problem, source)
    if "env_name" in given["env"] and not _same_game(config, given["env"]):
        problem = "all stages must play the same game."
        raise blame(tree, ("stages", index, "env", "env_name"), problem, source)
    place = place_of(key_in(stage, "name")) or f"stage {stage['name']}"
    whole = resolve(merged, place, files, is_stage=True)
    for name in ("env", "general"):
        for key, value in given[name].items():
            located = getattr(getattr(whole, name), key, None)
            if isinstance(value, str) and isinstance(located, str):
                given[name][key] = located
    return config.stages[index].model_copy(update=given)


def _same_game(config: Config, section: Tree) -> bool:
    try:
        return settings_class(game_name(section)) is type(config.env)
    except SettingError:
        return False
