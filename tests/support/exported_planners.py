"""Planners with random weights, and what the models that train compute from them."""

import pickle
from typing import NamedTuple

import numpy as np
import torch
from support.runs import ECONOMY, TINY, configure

from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import WEIGHT_FILES, Checkpoint, Weights, encode_checkpoint

PERIOD = 5


def network(name, **options):
    return {"planner_policy.model": {"custom_model": name, "custom_model_config": options}}


def conv_lstm(**options):
    return ECONOMY | network("keras_conv_lstm", fc_dim=12, lstm_cell_size=6, **options)


CASES = {
    "linear": TINY | network("ppo_linear"),
    "fc": TINY | network("ppo_fc", shared_n=[9, 8], pre_logits_n=[7]),
    "table": TINY | network("ppo_table"),
    "random": TINY | network("random"),
    "conv_lstm": conv_lstm(),
    "lstm_alone": conv_lstm(num_fc=0) | {"env.planner_gets_spatial_info": False},
}


class Saved(NamedTuple):
    path: object
    config: object
    model: object
    weights: dict

    def logits(self, features):
        """For whole sequences: [batch, steps, features] → [batch, steps, logits]."""
        weights = {name: torch.tensor(array) for name, array in self.weights.items()}
        output = self.model.forward(weights, torch.tensor(features)[None])
        return output.logits[0].numpy()


def save_planner(folder, case, seed=0, published=False):
    """Every weight is moved from its starting value, so that no bias or gain goes unnoticed."""
    config, generator = configure(base=case), np.random.default_rng(seed)
    blueprint = Blueprint.of(config, "planner")
    model = blueprint.build()
    weights = {}
    for name, parameter in model.parameters.items():
        spread = 1 / np.sqrt(np.prod(parameter.shape[:-1])) if "kernel" in name else 0.5
        spread *= 3 if name == "logits/kernel" else 1
        array = model.initial(name, generator) + generator.normal(0, spread, parameter.shape)
        weights[name] = array[None].astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    if published:
        path = folder / "planner.tf.weights.global-step-1"
        path.write_bytes(pickle.dumps({"p": {f"p/{n}": a[0] for n, a in weights.items()}}))
    else:
        path = folder / WEIGHT_FILES["planner"]
        description = {"model": blueprint.to_json(), "teams": 1, "every_step": False}
        checkpoint = Checkpoint(0, 0, 0, Weights({}, {}), Weights(weights, description), {})
        path.write_bytes(encode_checkpoint(checkpoint, keep=False)[path.name])
    return Saved(path, config, model, weights)


def random_features(role, batch, steps):
    """Whole numbers where the game has them, and otherwise any."""
    generator = np.random.default_rng(1)
    features = generator.normal(size=(batch, steps, role.features))
    for field, part in zip(role.fields, role.slices().values(), strict=True):
        if role.states or field.dtype != "float32":
            limit = 3 if role.states else 6
            features[..., part] = generator.integers(limit, size=(batch, steps, field.size))
    return features.astype(np.float32)
