# The setting that won Figure 3's validation. It gives up return against rational agents for the
# best worst case against spiteful ones.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
general:
  episodes: 19161
  schedule_episodes: 19161
ermas:
  epsilon: 100
  initial_lambda: 1
  alpha_lr: 0.005
  inner_me_iterations: 2
  teams: 4
  team_restart_iterations: 3
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.1
  gamma: 0.95
  lambda: 0.8
planner_policy:
  model: {custom_model: ppo_table}
  lr_schedule: [[0, 0.04], [9600000, 0]]
  entropy_coeff: 0.3
  gamma: 0.9
  lambda: 0.9
