"""The work that every peer does: plain PPO on the N-matrix game, with the published settings."""

WIDTH = 7
AGENTS = 3
EPISODE_LENGTH = 501
ENV_SECTION = {
    "env_name": "nmatrix",
    "env_width": WIDTH,
    "n_agents": AGENTS,
    "max_time": EPISODE_LENGTH - 1,
    "seed": 0,
}

ENVIRONMENTS = 60
BATCH = 15_000
MINIBATCHES = 6
HIDDEN = 32

LEARNING_RATE = {"agent": 0.003, "planner": 0.0006}
ENTROPY_COEFF = {"agent": 0.025, "planner": 0.1}
GAMMA = 0.998
GAE_LAMBDA = 0.98
CLIP = 0.3
VALUE_CLIP = 50.0
VALUE_COEFF = 0.05
GRADIENT_CLIP = 10.0
