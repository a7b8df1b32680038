"""`--engine rllib`: what ERMAS needs from RLlib's PPO, as subclasses of its stock classes."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch


@contextmanager
def quietly() -> Iterator[None]:
    """Keep RLlib from announcing its API stack, and from loading TensorFlow.

    It would switch TensorFlow to its version 1 behaviour, in which Keras cannot export a planner.
    """
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with patch.dict(os.environ, RLLIB_TEST_NO_TF_IMPORT="1"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


with quietly():
    import_module("ray.rllib.algorithms.ppo")
