"""WarpDrive-style configs, translated to our sections. Keys keep their lines and their names."""

from typing import Any

from ermas.config.messages import blame, explain, shown, unknown_key
from ermas.config.tree import (
    Key,
    KeyPath,
    Tree,
    dotted,
    is_override,
    key_in,
    locate,
    merge,
    nested,
    place_of,
    refusal,
)
from ermas_envs.errors import SettingError
from ermas_envs.pandemic.warpdrive import own_keys
from ermas_envs.protocol import GameSettings
from ermas_envs.registry import ALIASES, GAME_NAMES

_SCENARIO = "layout_from_file/simple_wood_and_stone"
_COVID, _PANDEMIC = "covid_and_economy_environment", "pandemic"
_GAMES = {name: name for name in [*GAME_NAMES, *ALIASES]} | {
    _SCENARIO: "aie",
    "simple_wood_and_stone": "aie",
}
_ROLES = {"a": ("agent_policy", "agents"), "p": ("planner_policy", "planner")}
_SAME_NAME = ("gamma", "vf_loss_coeff", "clip_param")
_SCHEDULED = ("lr", "entropy_coeff")
_POLICY_KEYS = (
    *_SAME_NAME,
    *_SCHEDULED,
    *("to_train", "algorithm", "model", "clip_grad_norm", "max_grad_norm"),
    *("normalize_advantage", "normalize_return"),
)
_TRAINER_KEYS = {"num_envs": "trainer.num_envs_per_worker", "num_episodes": "general.episodes"}
_SAVING_KEYS = {"name": "metadata.experiment", "tag": "metadata.group"}
_NO_EFFECT = ("metrics_log_freq", "basedir")


def check_name(tree: Tree) -> None:
    """Refuse a scenario that is not one of our games, whatever else the file holds.

    Foundation's COVID-19 scenario is refused later, since an override may put ours in its place.
    """
    name = tree.get("name")
    if name not in (None, "", _COVID) and (not isinstance(name, str) or name not in _GAMES):
        problem = f"there is no scenario called {shown(name)}. Choose from {', '.join(_GAMES)}."
        raise refusal(place_of(key_in(tree, "name")), f"name: {problem}")


def is_warpdrive(tree: Tree) -> bool:
    trainer = tree.get("trainer")
    has_own_keys = isinstance(trainer, dict) and not trainer.keys().isdisjoint(_TRAINER_KEYS)
    return has_own_keys or not tree.keys().isdisjoint(("name", "policy", "saving"))


def translate(tree: Tree, source: str) -> tuple[Tree, list[str]]:
    """The tree in our sections, and warnings. An override in our names wins."""
    if not is_warpdrive(tree):
        return tree, []
    check_name(tree)
    translation = _Translation(tree, source)
    translation.game()
    translation.trainer()
    for role in translation.section(("policy",), tuple(_ROLES)):
        translation.policy(role)
    translation.saving()
    own = {key: value for key, value in tree.items() if key not in ("name", "policy", "saving")}
    trainer = translation.section(("trainer",))
    own["trainer"] = {key: value for key, value in trainer.items() if key not in _TRAINER_KEYS}
    return _with_pandemic_keys(merge(translation.result, own), source), translation.warnings


def _with_pandemic_keys(tree: Tree, source: str) -> Tree:
    """The game would do this itself, but only here do the components' keys know their lines."""
    env = tree.get("env")
    if not isinstance(env, dict) or env.get("env_name") != _PANDEMIC:
        return tree
    try:
        return tree | {"env": own_keys(env, lambda key: is_override(place_of(key)))}
    except SettingError as error:
        raise explain(error, GameSettings, tree, ("env",), source) from None


class _Translation:
    def __init__(self, tree: Tree, source: str):
        self.tree, self.source = tree, source
        self.result: Tree = {}
        self.warnings: list[str] = []

    def section(self, path: KeyPath, known: tuple[str, ...] = ()) -> Tree:
        parent = self.section(path[:-1]) if len(path) > 1 else self.tree
        section = parent.get(str(path[-1]))
        if not isinstance(section, dict | None):
            raise blame(self.tree, path, "must be a section of `key: value` lines.", self.source)
        for key in section or ():
            if known and key not in known:
                raise unknown_key(self.tree, (*path, key), known, self.source)
        return section or {}

    def put(self, target: str, value: Any, origin: KeyPath = ()) -> None:
        """Set one of our keys, so that a fault in it is reported at `origin`."""
        parent, name = target.rsplit(".", 1)
        key = Key(name)
        if origin:
            holder = self.section(origin[:-1]) if len(origin) > 1 else self.tree
            place = place_of(key_in(holder, str(origin[-1])))
            key = Key(name, place, dotted(origin))
            self.refuse_repeat(target, origin)
        self.result = merge(self.result, nested(parent, {key: value}))

    def refuse_repeat(self, target: str, origin: KeyPath) -> None:
        """Only an override may give a setting under its other name as well."""
        place, _, given = locate(self.tree, tuple(target.split(".")))
        is_fallback = target in ("env.env_name", "trainer.sgd_minibatch_size")
        if given and not is_override(place) and not is_fallback:
            problem = f"{target}, at {place}, sets the same thing. Keep one."
            raise blame(self.tree, origin, problem, self.source)

    def copy(self, path: KeyPath, targets: dict[str, str]) -> None:
        for key, value in self.section(path).items():
            if key in targets:
                self.put(targets[key], value, (*path, key))

    def game(self) -> None:
        if (name := self.tree.get("name")) == _COVID:
            self.covid()
        elif name:
            self.put("env.env_name", _GAMES[name], ("name",))

    def covid(self) -> None:
        """Our pandemic game stands in for this scenario only where the user has asked for it."""
        if self.section(("env",)).get("env_name") != _PANDEMIC:
            problem = (
                f"{_COVID} is Foundation's COVID-19 simulator, which needs an activation code "
                "from its authors and is not included. To run this file on a textbook model with "
                f"the same roles and sizes, add --set env.env_name={_PANDEMIC}."
            )
            raise blame(self.tree, ("name",), problem, self.source)
        self.warnings.append(
            f"This is not Foundation's simulator: {_COVID} runs on the game {_PANDEMIC}, a "
            "textbook model, fitted to no data. It is a test problem, and no guide to policy."
        )

    def trainer(self) -> None:
        """WarpDrive takes one gradient step on each whole batch."""
        trainer = self.section(("trainer",))
        self.copy(("trainer",), _TRAINER_KEYS)
        if "num_envs" in trainer:
            self.refuse_repeat("trainer.num_workers", ("trainer", "num_envs"))
            self.put("trainer.num_workers", 0)
        if "policy" in self.tree:
            self.copy(("trainer",), {"train_batch_size": "trainer.sgd_minibatch_size"})
            self.put("planner_policy.minibatches", None)  # A game's default may be more.

    def policy(self, role: str) -> None:
        path, (target, who) = ("policy", role), _ROLES[role]
        policy = self.section(path, _POLICY_KEYS)
        self.copy(path, {key: f"{target}.{key}" for key in _SAME_NAME})
        self.copy(path, {"to_train": f"general.train_{who}"})
        self.copy(path, {"max_grad_norm": f"{target}.grad_clip"})
        for key in _SCHEDULED:
            suffix = "_schedule" if isinstance(policy.get(key), list) else ""
            self.copy(path, {key: f"{target}.{key}{suffix}"})
        if not self.switch(path, "clip_grad_norm", (True, False)):
            self.put(f"{target}.grad_clip", None)
        self.switch(path, "normalize_advantage", (True,))
        self.switch(path, "normalize_return", (False,))
        if str(policy.get("algorithm")).upper() == "A2C":
            self.a2c(path, target)
        elif str(policy.get("algorithm", "PPO")).upper() != "PPO":
            self.unsupported(path, "algorithm", "PPO or A2C")
        self.model((*path, "model"), target, who)

    def switch(self, path: KeyPath, key: str, supported: tuple[bool, ...]) -> bool:
        value = self.section(path).get(key, supported[0])
        if value not in supported:
            self.unsupported(path, key, " or ".join(map(shown, supported)))
        return bool(value)

    def unsupported(self, path: KeyPath, key: str, choices: str) -> None:
        problem = f"{shown(self.section(path)[key])} is not supported. Use {choices}."
        raise blame(self.tree, (*path, key), problem, self.source)

    def a2c(self, path: KeyPath, target: str) -> None:
        """On a single step over a fresh batch nothing is clipped, and PPO's gradient is A2C's."""
        trainer = self.section(("trainer",))
        batch = trainer.get("train_batch_size")
        whole = batch is not None and trainer.get("sgd_minibatch_size", batch) == batch
        if not whole or trainer.get("num_sgd_iter", 1) != 1:
            problem = (
                "A2C takes one step on each whole batch. Give trainer.train_batch_size without "
                "num_sgd_iter and sgd_minibatch_size, or use PPO."
            )
            raise blame(self.tree, (*path, "algorithm"), problem, self.source)
        self.put(f"{target}.lambda", 1.0)
        self.warnings.append("A2C runs as one PPO step a batch, with standardised advantages.")

    def model(self, path: KeyPath, target: str, who: str) -> None:
        model = self.section(path, ("type", "fc_dims", "model_ckpt_filepath"))
        if model.get("type", "fully_connected") != "fully_connected":
            self.unsupported(path, "type", "fully_connected")
        if "type" in model or "fc_dims" in model:
            self.put(f"{target}.model.custom_model", "ppo_fc")
        if "fc_dims" in model:
            options = f"{target}.model.custom_model_config"
            self.put(options, {"pre_logits_n": [], "pre_values_n": []})
            self.copy(path, {"fc_dims": f"{options}.shared_n"})
        self.copy(path, {"model_ckpt_filepath": f"general.restore_tf_weights_{who}"})

    def saving(self) -> None:
        path, frequency = ("saving",), "model_params_save_freq"
        saving = self.section(path, (*_SAVING_KEYS, *_NO_EFFECT, frequency))
        self.copy(path, _SAVING_KEYS)
        if frequency in saving:
            steps, batch = saving[frequency], self.section(("trainer",)).get("train_batch_size")
            if batch is None:
                problem = "counts batches, so it needs trainer.train_batch_size."
                raise blame(self.tree, (*path, frequency), problem, self.source)
            if _is_count(steps) and _is_count(batch):
                steps *= batch
            self.put("general.ckpt_frequency_steps", steps, (*path, frequency))
        if ignored := [f"saving.{key}" for key in _NO_EFFECT if key in saving]:
            self.warnings.append(
                f"No effect: {', '.join(ignored)}. Every iteration is logged in the run directory."
            )


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and value >= 1 and value % 1 == 0
