# Foundation's one-step economy: the planner sets taxes, and then the agents choose their hours.
method: ermas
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
  episodes: 6000  # A short trial. Leave this out to train in earnest.
