import numpy as np
import pytest

ECONOMY = {"env_name": "aie", "episode_length": 12}
SECTIONS = {
    "bimatrix": {"env_name": "bimatrix", "max_time": 11, "dr": 0.5},
    "nmatrix": {"env_name": "nmatrix", "max_time": 11, "action_perturb": 0.2},
    "normal form": {"env_name": "normal_form", "game_file": "game.npy", "episode_length": 12},
    "economy": ECONOMY,
    "economy, many heads": ECONOMY | {"multi_action_mode_agents": True, "n_agents": 2},
    "pandemic": {"env_name": "pandemic", "episode_length": 12, "action_cooldown_period": 3},
}


@pytest.fixture
def game_folder(tmp_path, monkeypatch):
    """The working directory, with a game whose agents have 2 and 3 actions."""
    np.save(tmp_path / "game.npy", np.arange(72.0).reshape(2, 3, 4, 3))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=SECTIONS)
def section(request, game_folder):
    """The `env` section of each game, with episodes of 12 steps."""
    return SECTIONS[request.param]
