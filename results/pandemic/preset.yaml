config:
  env:
    env_name: pandemic
    n_agents: 12
  general:
    episodes: 4000
    schedule_episodes: 4000
  agent_policy:
    model:
      custom_model: ppo_fc
      custom_model_config:
        shared_n:
        - 32
        - 32
    entropy_coeff_schedule:
    - - 0
      - 0.1
    - - 2160000
      - 0.01
    lr_schedule:
    - - 0
      - 0.005
    - - 2160000
      - 0.0005
  trainer:
    evaluation_num_episodes: 2
    final_episodes: 16
test_agents:
  general:
    episodes: 1000
  ermas:
    max_checked_agents: 3
  trainer:
    evaluation_num_episodes: 16
methods:
  no_subsidy:
    config: {}
    candidates:
    - {}
    planners:
    - no_subsidy
    main: false
    oracle: false
  best_constant:
    config: {}
    candidates:
    - {}
    planners:
    - subsidy:6000
    - subsidy:9000
    - subsidy:12000
    - subsidy:15000
    - subsidy:20000
    main: false
    oracle: false
  ppo:
    config: {}
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.01
          - 0.05
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.01
          - 0.05
        lr_schedule:
        - - 0
          - 0.01
        - - 2160000
          - 0
    planners: []
    main: false
    oracle: false
  ermas:
    config:
      method: ermas
      ermas:
        teams: 2
        epsilon_fractions:
        - 1
        - 0
        max_probes: 1
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 2
          - 5
    - ermas:
        epsilon:
          SWEEP:
          - 2
          - 5
      planner_policy:
        lr_schedule:
        - - 0
          - 0.01
        - - 2160000
          - 0
    planners: []
    main: false
    oracle: false
  ermas_paper:
    config:
      method: ermas_paper
      ermas:
        teams: 2
        epsilon_fractions:
        - 1
        - 0
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 2
          - 5
    - ermas:
        epsilon:
          SWEEP:
          - 2
          - 5
      planner_policy:
        lr_schedule:
        - - 0
          - 0.01
        - - 2160000
          - 0
    planners: []
    main: false
    oracle: false
only: null
most_candidates: null
validation:
  seeds: 2
  first_seed: 100
  conditions:
    health_priority_scaling_agents:
    - 0.2
  tables: []
  regret_seeds: 0
test:
  seeds: 8
  first_seed: 0
  conditions:
    health_priority_scaling_agents:
    - 0.15
    - 0.45
  tables: []
  regret_seeds: 8
shared_agents: false
worst_cases:
  weight on health:
  - health_priority_scaling_agents
score: mean worst case
audit:
  methods:
  - best_constant
  - ppo
  - ermas
  - ermas_paper
  seeds: 8
  shares:
  - 0.005
  - 0.01
  - 0.02
  effort: quick
  adversaries: {}
  probe_iterations: null
  check_episodes: null
