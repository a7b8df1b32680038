"""From `--engine` to an engine."""

from collections.abc import Sequence

from ermas.config import Config
from ermas.engine.interface import Engine, Start
from ermas.engine.native import NativeEngine
from ermas.training.jobs import Options


def build_engine(configs: Sequence[Config], starts: Sequence[Start], options: Options) -> Engine:
    return NativeEngine(configs, starts, options.device)
