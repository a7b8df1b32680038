# How far ε-rational agents can push down a planner that is frozen at its initial weights.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
ermas:
  epsilon: {SWEEP: [0, 20, 50]}
  inner_main_iterations: 2
general:
  train_planner: false
trainer:
  seed: 0
