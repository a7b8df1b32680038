"""A toll on a bridge that slows down with every driver on it. See docs/design-examples.md."""

import numpy as np

import ermas


def outcome(parameters, value_of_time, roads):
    on_bridge = roads == "bridge"
    time = np.where(on_bridge, on_bridge.mean(axis=-1, keepdims=True), 1.0)
    return -value_of_time * time - parameters["toll"] * on_bridge, -time.sum(axis=-1)


def toll(drivers=4, values_of_time=(1,)):
    return ermas.Mechanism(
        outcome, {"toll": (0, 1)}, values_of_time, actions=["detour", "bridge"], agents=drivers
    )
