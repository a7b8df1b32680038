"""From `--engine` to an engine."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.engine.ppo import ppo_loss
from ermas.engine.running import RLLIB_VERSION_KEY, RunnableEngine
from ermas.methods.loading import method_class
from ermas.runs.checkpoints import CHECKPOINTS, STAGES, STATE_FILE, step_folders
from ermas.training.batching import check_memory
from ermas.training.jobs import Options
from ermas_envs.errors import InputError
from ermas_envs.protocol import SettingError

ENGINES = ("native", "rllib")
RLLIB_COPIES = 5
"""RLlib copies a batch several times on its way from episodes to minibatches."""

_RLLIB_NEEDS = ("ray", "tree")  # Ray installs the second only with its rllib extra.


def device_name(engine: str, device: str) -> str:
    """What `--device` means under this engine. RLlib's `auto` is the CPU."""
    return "cpu" if (engine, device) == ("rllib", "auto") else device


def check_engine(config: Config, options: Options, run_dir: Path | None = None) -> None:
    """Refuse an engine that cannot train this config, or continue `run_dir`. Writes nothing."""
    config.env.game_class()  # Refuses a game that no engine can learn.
    if options.engine not in ENGINES:
        raise InputError(
            f"--engine: there is no engine {options.engine!r}. Choose {' or '.join(ENGINES)}."
        )
    if run_dir is not None and (used := engine_of(run_dir)) not in (None, options.engine):
        raise InputError(
            f"{run_dir}: was trained by the {used} engine, so {options.engine} cannot continue it. "
            f"Pass --engine {used}, or use a new directory: general.restore_tf_weights_agents and "
            "general.restore_tf_weights_planner take the weights of either engine."
        )
    if options.engine == "rllib":
        _check_rllib(config, options)


def engine_of(run_dir: Path) -> str | None:
    """The engine that wrote the run's checkpoints, or None if it has no readable one."""
    for folder in (run_dir / CHECKPOINTS, *run_dir.glob(f"{STAGES}/*/{CHECKPOINTS}")):
        for checkpoint in step_folders(folder).values():
            path = checkpoint / STATE_FILE
            with suppress(OSError, SafetensorError, UnicodeError), safe_open(path, "np") as state:
                return "rllib" if RLLIB_VERSION_KEY in set(state.keys()) else "native"
    return None


def _check_rllib(config: Config, options: Options) -> None:
    if not all(map(find_spec, _RLLIB_NEEDS)):
        raise InputError('--engine rllib needs RLlib. In the clone, run: pip install ".[ray]"')
    if options.device.is_cuda:
        raise InputError("--engine rllib runs on the CPU. Pass --device cpu, or --engine native.")
    if method_class(config).pairs_probes:
        raise SettingError("method", "needs --engine native. Under RLlib, use ermas_paper.")
    if method_class(config).loss is not ppo_loss:
        raise SettingError("method", "has a loss of its own, which needs --engine native.")
    for section in ("pbt", "deviations"):
        if getattr(config, section):
            raise SettingError(section, "needs --engine native. Use that, or remove this section.")
    if config.general.planner_commits:
        raise SettingError(("general", "planner_commits"), "needs --engine native.")
    if (spec := config.env.spec()).agent.bounds or spec.planner.bounds:
        raise SettingError("env", "has continuous actions, which need --engine native.")
    check_memory(config, options.device, RLLIB_COPIES)


def build_engine(
    configs: Sequence[Config], starts: Sequence[Start], options: Options
) -> RunnableEngine[Any]:
    if options.engine == "rllib":
        from ermas_rllib.engine import RllibEngine

        return RllibEngine(configs, starts)
    method = method_class(configs[0])
    return NativeEngine(configs, starts, options.device, method.pairs_probes, method.loss)
