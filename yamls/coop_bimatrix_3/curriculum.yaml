# ERMAS with a curriculum: the N-matrix game with 2, then 4, then 3 of its four agents.
method: ermas_paper
env:
  env_name: nmatrix
  n_agents: 4  # The most that ever take part.
  env_width: 4
  max_time: 100
general:
  episodes: 30000
ermas:
  epsilon: 5
  inner_me_iterations: 2
agent_policy:
  model: {custom_model: ppo_table}
  sharing: separate
  lr: 0.1
  gamma: 0.95
  lambda: 0.8
planner_policy:
  model: {custom_model: ppo_table}
  lr: 0.03
  gamma: 0.9
  lambda: 0.9
curriculum:
  - name: pair
    env: {active_agents: 2}
    until: {metric: learner/agent/entropy, below: 0.5, window: 5, steps: 900000}
  - name: crowd
    until: {steps: 1200000}
  - name: three
    env: {active_agents: 3}
