kind: comparison
title: 'Figure 3: planners against unseen agents in the N-matrix game'
config:
  env:
    env_name: nmatrix
    env_width: 7
    max_time: 500
  general:
    episodes: 19161
    schedule_episodes: 19161
  agent_policy:
    model:
      custom_model: ppo_table
    sharing: separate
    lr: 0.1
    gamma: 0.95
    lambda: 0.8
  planner_policy:
    model:
      custom_model: ppo_table
    lr_schedule:
    - - 0
      - 0.04
    - - 9600000
      - 0
    gamma: 0.9
    lambda: 0.9
methods:
  ppo:
    config: {}
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.03
          - 0.1
          - 0.3
          - 0.6
    main: true
    oracle: false
    per_condition: false
  ppo_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
        lr: 0.003
        gamma: 0.998
        lambda: 0.98
      planner_policy:
        model:
          custom_model: ppo_fc
        lr_schedule: null
        gamma: 0.998
        lambda: 0.98
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
  ermas_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
        lr: 0.003
        gamma: 0.998
        lambda: 0.98
      planner_policy:
        model:
          custom_model: ppo_fc
        lr_schedule: null
        gamma: 0.998
        lambda: 0.98
      ermas:
        use_ermas: true
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 10
          - 50
          - 100
    main: true
    oracle: false
    per_condition: false
  ermas:
    config:
      ermas:
        use_ermas: true
        teams: 4
        team_restart_iterations: 3
        inner_me_iterations: 2
        alpha_lr: 0.005
    candidates:
    - ermas:
        epsilon: 100
        initial_lambda: 3
      planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.1
          - 0.3
    - ermas:
        epsilon: 100
        initial_lambda: 1
      planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.1
          - 0.3
    main: true
    oracle: false
    per_condition: false
  randomisation:
    config:
      ermas:
        teams: 4
        team_restart_iterations: 12
    candidates:
    - env:
        table_noise:
          SWEEP:
          - 0.5
          - 2
      planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.1
          - 0.3
    main: true
    oracle: false
    per_condition: false
  fixed_lambda:
    config:
      ermas:
        use_ermas: true
        use_me_trainers: false
    candidates:
    - ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 1
          - 4
          - 10
    main: false
    oracle: false
    per_condition: false
  dr:
    config: {}
    candidates:
    - env:
        dr:
          SWEEP:
          - 0.1
          - 0.5
          - 1
    main: false
    oracle: false
    per_condition: false
  concav:
    config: {}
    candidates:
    - env:
        concav:
          SWEEP:
          - 0.05
          - 0.1
          - 0.2
          - 1
    main: false
    oracle: false
    per_condition: false
  action_perturb:
    config: {}
    candidates:
    - env:
        action_perturb:
          SWEEP:
          - 0.01
          - 0.1
          - 1
    main: false
    oracle: false
    per_condition: false
  oracle:
    config: {}
    candidates:
    - {}
    main: false
    oracle: true
    per_condition: true
only: null
most_candidates: null
test_agents:
  general:
    episodes: 1976
  agent_policy:
    lr: 0.05
  trainer:
    evaluation_num_episodes: 32
validation:
  seeds: 1
  first_seed: 100
  regret_seeds: 0
  tables:
  - 100
  - 101
  - 102
  conditions:
    perturb:
    - 1.0
    action_perturb:
    - 0.4
test:
  seeds: 8
  first_seed: 0
  regret_seeds: 1
  tables:
  - 0
  - 1
  - 2
  conditions:
    perturb:
    - 0.25
    - 0.5
    - 1.0
    concav:
    - 0.05
    - 0.1
    - 0.2
    action_perturb:
    - 0.01
    - 0.1
    - 0.4
    dr:
    - 0.1
    - 0.5
    - 1.0
shared_agents: true
worst_cases:
  spite:
  - perturb
  other conditions:
  - concav
  - action_perturb
  - dr
audit:
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
  methods:
  - ppo
  - ermas_paper
  - ermas
  seeds: 3
budgets:
  standard: {}
