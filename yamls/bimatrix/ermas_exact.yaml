# The exact method on the bimatrix game. Nothing is sampled. docs/other-methods.md describes it.
method: exact
env:
  env_name: bimatrix
  env_width: 4
  max_time: 5000
  officer_weight: 3
general:
  episodes: 5000
ermas:
  episodes_per_sweep: 2
  epsilon: 5
  robustness: 0.95  # 0 aims at the best return with selfish agents, and 1 at the best worst case.
  teams: 4
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.03  # For the test agents of `ermas eval`.
planner_policy:
  model: {custom_model: ppo_table}
