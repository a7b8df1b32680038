# A platform learns a fee that holds up when each seller may give up ε of its profit to hurt it.
env:
  factory: marketplace:Marketplace
  kwargs: {sellers: 3, cost: 1.0}
  planner: platform
general:
  episodes: 6000
ermas:
  use_ermas: true
  epsilon: 0.2
  initial_lambda: 4
  alpha_lr: 1.0
  inner_me_iterations: 1
agent_policy:
  gamma: 0.5
  lr: 0.005
planner_policy:
  gamma: 0.5
  lr: 0.002
trainer:
  num_workers: 10
  train_batch_size: 1600
  sgd_minibatch_size: 200
