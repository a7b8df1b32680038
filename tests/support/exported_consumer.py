"""Runs exported models as another project would: from their descriptions, without ermas.

Usage: python exported_consumer.py FOLDER. Each case's folder holds models and `features.npy`.
"""

import json
import sys
from pathlib import Path

import numpy as np


def loaded(path, description):
    """By way of calling it, functions from a list of inputs to a list of outputs."""
    if description["format"] == "torch":
        import torch

        module = torch.export.load(path).module()
        return {"torch": lambda inputs: module(*map(torch.tensor, inputs))}
    if description["format"] == "keras":
        import keras

        model = keras.saving.load_model(path)
        return {"keras": lambda inputs: model(inputs if len(inputs) > 1 else inputs[0])}
    import tensorflow as tf

    saved = tf.saved_model.load(str(path))
    names = {side: [each["name"] for each in description[side]] for side in ("inputs", "outputs")}

    def by_name(inputs):
        named = dict(zip(names["inputs"], inputs, strict=True))
        results = saved.signatures["serving_default"](**named)
        return [results[name] for name in names["outputs"]]

    return {"saved_model": lambda inputs: saved(*inputs), "signature": by_name}


def play(call, features, description):
    memory = description["memory"]
    state = [np.zeros((len(features), memory["size"]), np.float32)] if memory else []
    steps = []
    for observation in features.swapaxes(0, 1):
        results = call([observation, *state])
        results = results if isinstance(results, list | tuple) else [results]
        logits, *state = (result.numpy() for result in results)
        steps.append(logits)
    return np.stack(steps, 1)


if __name__ == "__main__":
    sys.modules["ermas"] = sys.modules["ermas_envs"] = None
    for record in sorted(Path(sys.argv[1]).glob("*/planner*.json")):
        description = json.loads(record.read_text())
        features = np.load(record.with_name("features.npy"))
        for way, call in loaded(record.with_suffix(""), description).items():
            logits = [play(call, rows, description) for rows in (features[:1], features[1:])]
            np.save(record.with_name(f"{way}.npy"), np.concatenate(logits))
