"""What the `resolved.yaml` of an earlier release left unsaid."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ermas_envs.errors import InputError
from ermas_envs.normal_form.files import TwoLayoutsError, read_game


def state_layout(values: dict[str, Any], find: Callable[[str], Path | None]) -> None:
    """Release 0.1.0 read an array that fits two layouts with the players last, without asking."""
    env = values.get("env")
    if not isinstance(env, dict) or env.get("env_name") != "normal_form" or env.get("layout"):
        return
    path = find(str(env.get("game_file")))
    try:
        if path and path.suffix.lower() in (".npy", ".npz"):
            read_game(path)
    except TwoLayoutsError:
        env["layout"] = "players_last"
    except InputError:
        return  # Whoever needs the game reports it.
