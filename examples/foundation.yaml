# Foundation's one-step economy: the planner sets taxes, and then the agents choose their hours.
env:
  factory: ermas_envs:RLlibEnvWrapper
  kwargs:
    env_config_dict:
      scenario_name: one-step-economy
      n_agents: 3
      world_size: [1, 1]
      episode_length: 2
      labor_cost: 0.01
      components:
        - SimpleLabor:
        - PeriodicBracketTax: {period: 2}
general:
  episodes: 2400
ermas:
  use_ermas: true
  inner_me_iterations: 1
agent_policy:
  reward_scale: 0.02
planner_policy:
  reward_scale: 0.02
trainer:
  train_batch_size: 400
  sgd_minibatch_size: 100
