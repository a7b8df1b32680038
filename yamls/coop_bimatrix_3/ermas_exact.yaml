# The exact method on the N-matrix game: exact gradients against one hostile opponent and selfish
# teams. Nothing is sampled. docs/other-methods.md describes it.
method: exact
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
general:
  episodes: 15000  # 600 sweeps
ermas:
  epsilon: 25
  robustness: 0.95  # 0 aims at the best return with selfish agents, and 1 at the best worst case.
  teams: 4
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  # The test agents of `ermas eval` learn with these.
  lr: 0.1
  gamma: 0.95
  lambda: 0.8
planner_policy:
  model: {custom_model: ppo_table}
