# The default run: one planner against teams of three agents, on a 7×7×7×7 grid. Keys that are left
# out take their defaults, and resolved.yaml lists them all.
method: ermas
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
ermas:
  epsilon: 20%  # The regret that each agent may have, as a share of what is at stake for it.
  epsilon_fractions: [1, 1, 1, 0]  # Every fourth team is selfish.
  robustness: 0.8  # From 0, for the best return with selfish agents, to 1, for the best worst case.
# The fresh agents that `ermas eval` trains against this planner. They are Figure 3's.
test_agents:
  general: {episodes: 1976}
  agent_policy:
    model: {custom_model: ppo_table}
    lr: 0.05
    entropy_coeff: 0.025
    gamma: 0.95
    lambda: 0.8
  trainer: {evaluation_num_episodes: 32}
