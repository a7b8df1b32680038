# ERMAS on the N-matrix game: one planner against four teams of three agents, on a 7×7×7×7 grid.
# Keys that are left out take the published values. resolved.yaml lists them all.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
general:
  episodes: 15000
  schedule_episodes: 15000
ermas:
  epsilon: 25  # Each agent may give up this much return per episode to hurt the planner.
  alpha_lr: 0.005
  inner_me_iterations: 2
  teams: 4
  team_restart_iterations: 8
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.1
  gamma: 0.95
  lambda: 0.8
planner_policy:
  model: {custom_model: ppo_table}
  lr_schedule: [[0, 0.03], [7500000, 0]]
  gamma: 0.9
  lambda: 0.9
