"""Published weight files do not say which network they hold, but their shapes do."""

from itertools import count, takewhile
from typing import Any

from ermas.config.policy import CONV_LSTM
from ermas.runs.checkpoints import Weights


def model_of(weights: Weights) -> dict[str, Any]:
    """The `model` section that builds the network of `weights`."""
    if stored := weights.description.get("model"):
        architecture, options = stored["architecture"], stored["options"]
    else:
        architecture, options = _infer({name: a.shape[1:] for name, a in weights.tensors.items()})
    return {"custom_model": architecture, "custom_model_config": dict(options)}


def _infer(shapes: dict[str, tuple[int, ...]]) -> tuple[str, dict[str, Any]]:
    def widths(pattern: str, first: int) -> list[int]:
        names = (f"{pattern.format(layer)}/kernel" for layer in count(first))
        return [shapes[name][-1] for name in takewhile(shapes.get, names)]

    if not (recurrent := shapes.get("lstm_pol/recurrent_kernel")):
        layers = {f"{n}_n": widths(n + "{}", 0) for n in ("shared", "pre_logits", "pre_values")}
        return ("ppo_fc", layers) if any(layers.values()) else ("ppo_linear", {})
    dense = widths("dense{}_pol", 1)
    options = {"lstm_cell_size": recurrent[0], "num_fc": len(dense)}
    if dense:
        options["fc_dim"] = dense[0]
    if embedding := shapes.get("embedding_pol/embeddings"):
        options |= {"input_emb_vocab": embedding[0], "idx_emb_dim": embedding[-1]}
        options["num_conv"] = len(widths("conv2D_{}_pol", 1))
    return CONV_LSTM, options
