"""Tiny runs on the RLlib engine."""

from support.runs import TINY, configure

from ermas.engine.interface import Start
from ermas.training.engines import build_engine
from ermas.training.jobs import Options
from ermas.training.outer_loop import OuterLoop


def rllib_loop(changes=None, base=TINY):
    configs = [configure(changes, base)]
    return OuterLoop(configs, build_engine(configs, [Start()], Options(engine="rllib")))
