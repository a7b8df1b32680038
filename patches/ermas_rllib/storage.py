"""A learner's state as named arrays, so that checkpoints hold nothing pickled."""

import json

import numpy as np
from ray.rllib.core import COMPONENT_OPTIMIZER, COMPONENT_RL_MODULE

from ermas.engine.states import below, prefixed
from ermas_envs.protocol import State
from ermas_rllib.learner import OWN_STATE, CostSharingLearner

_SAVED = (COMPONENT_RL_MODULE, COMPONENT_OPTIMIZER)


def learner_arrays(learner: CostSharingLearner) -> State:
    state = learner.get_state(components=_SAVED)
    arrays: State = {OWN_STATE: np.frombuffer(json.dumps(state[OWN_STATE]).encode(), np.uint8)}
    for name, weights in state[COMPONENT_RL_MODULE].items():
        arrays |= prefixed(f"module/{name}", weights)
    for name, optimiser in state[COMPONENT_OPTIMIZER].items():
        arrays |= prefixed(f"adam/{name}", optimiser["state"]["state"].get(0, {}))
    return {name: np.array(array) for name, array in arrays.items()}


def load_learner(learner: CostSharingLearner, arrays: State) -> None:
    present, arrays = learner.get_state(components=_SAVED), {k: v.copy() for k, v in arrays.items()}
    for name, optimiser in present[COMPONENT_OPTIMIZER].items():
        moments = below(f"adam/{name}", arrays)
        optimiser["state"]["state"] = {0: moments} if moments else {}
    modules = {name: below(f"module/{name}", arrays) for name in present[COMPONENT_RL_MODULE]}
    learner.set_state(
        {
            COMPONENT_RL_MODULE: modules,
            COMPONENT_OPTIMIZER: present[COMPONENT_OPTIMIZER],
            OWN_STATE: json.loads(arrays[OWN_STATE].tobytes()),
        }
    )
