# The published method against eight teams of three agents, on a 7×7×7×7 grid. The teams range from
# selfish to hostile. Keys that are left out take the published values. resolved.yaml lists them all.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
general:
  episodes: 38323  # 19,200,000 steps
  schedule_episodes: 38323
ermas:
  epsilon: 200%  # So much regret that a team with all of it does its worst to the planner.
  teams: 8
  epsilon_fractions: [1, 0, 1, 1, 0.3, 0, 1, 1]  # Each team's part of that ε. 0 is selfish.
  robustness: 0.7  # From 0, for the best return with selfish agents, to 1, for the best worst case.
  initial_lambda: 0
  alpha_lr: null
  team_restart_iterations: 1
  inner_main_iterations: 12
  inner_me_iterations: 2
# The agents learn far faster than the planner, and keep exploring, so they find its new weaknesses.
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.5
  entropy_coeff: 0.34
  gamma: 0.84
  lambda: 0.33
planner_policy:
  model: {custom_model: ppo_table}
  lr_schedule: [[0, 0.015], [19200000, 0]]
  entropy_coeff: 0.2
  gamma: 0.85
  lambda: 0.8
trainer:
  short_episodes: true  # Of 20 steps: the batch of 10,000 over 500 environments.
  num_workers: 1
  num_envs_per_worker: 500
  train_batch_size: 10000
  sgd_minibatch_size: null  # The whole batch
  final_episodes: 100
# The fresh agents that `ermas eval` trains against this planner. They are Figure 3's.
test_agents:
  general: {episodes: 1976, schedule_episodes: null}
  agent_policy: {lr: 0.05, entropy_coeff: 0.025, gamma: 0.95, lambda: 0.8}
  trainer:
    num_workers: 15
    num_envs_per_worker: 4
    train_batch_size: 15000
    sgd_minibatch_size: 2500
    evaluation_num_episodes: 32
    final_episodes: null
