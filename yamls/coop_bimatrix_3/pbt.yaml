# ERMAS with a population of eight. All planners start with a learning rate that is far too small.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 5
  max_time: 100
general:
  episodes: 12000
ermas:
  epsilon: 5
  inner_main_iterations: 2
  inner_me_iterations: 2
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.1
  gamma: 0.95
  lambda: 0.8
planner_policy:
  model: {custom_model: ppo_table}
  lr: 1.0e-5
  gamma: 0.9
  lambda: 0.9
trainer:
  train_batch_size: 6000
  sgd_minibatch_size: 2000
  evaluation_num_episodes: 30
pbt:
  population: 8
  interval: 4
  spread: false
  planner_policy:
    lr: [1.0e-5, 0.1]
    entropy_coeff: [0.001, 0.3]
  agent_policy:
    lr: [0.01, 0.3]
