kind: comparison
title: 'Figure 2: planners against spiteful agents in the bimatrix game'
config:
  env:
    env_name: bimatrix
    env_width: 4
    max_time: 5000
    officer_weight: 3
  general:
    episodes: 1151
  agent_policy:
    lr: 0.01
  planner_policy:
    lr: 0.01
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
    - planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    main: true
    oracle: false
    per_condition: false
  ermas_paper:
    config:
      ermas:
        use_ermas: true
        use_meta: true
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 5
          - 20
    main: true
    oracle: false
    per_condition: false
  ermas_no_meta:
    config:
      ermas:
        use_ermas: true
        use_meta: false
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 5
          - 20
    main: false
    oracle: false
    per_condition: false
  ermas:
    config:
      ermas:
        use_ermas: true
        use_meta: false
        teams: 4
        team_restart_iterations: 3
      agent_policy:
        sharing: separate
      planner_policy:
        minibatches: 16
    candidates:
    - ermas:
        epsilon: 20
    - ermas:
        epsilon: 250
        initial_lambda: 2
        alpha_lr: 0.0003
    - ermas:
        epsilon: 20
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    - ermas:
        epsilon: 250
        initial_lambda: 2
        alpha_lr: 0.0003
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    main: true
    oracle: false
    per_condition: false
  randomisation:
    config:
      ermas:
        teams: 4
        team_restart_iterations: 9
      agent_policy:
        sharing: separate
      planner_policy:
        minibatches: 16
    candidates:
    - env:
        table_noise:
          SWEEP:
          - 0.25
          - 1
    - env:
        table_noise:
          SWEEP:
          - 0.25
          - 1
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    main: true
    oracle: false
    per_condition: false
  oracle_0.25:
    config:
      env:
        perturb: 0.25
      agent_policy:
        sharing: separate
    candidates:
    - {}
    main: false
    oracle: true
    per_condition: false
  oracle_0.5:
    config:
      env:
        perturb: 0.5
      agent_policy:
        sharing: separate
    candidates:
    - {}
    main: false
    oracle: true
    per_condition: false
  oracle_1:
    config:
      env:
        perturb: 1
      agent_policy:
        sharing: separate
    candidates:
    - {}
    main: false
    oracle: true
    per_condition: false
only: null
most_candidates: null
test_agents:
  general:
    episodes: 287
validation:
  seeds: 2
  first_seed: 100
  regret_seeds: 0
  tables:
  - 100
  conditions:
    perturb:
    - 0.3
    - 0.6
test:
  seeds: 8
  first_seed: 0
  regret_seeds: 2
  tables:
  - 0
  conditions:
    perturb:
    - 0.1
    - 0.2
    - 0.3
    - 0.4
    - 0.5
    - 0.6
shared_agents: false
worst_cases:
  spite:
  - perturb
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
  - randomisation
  seeds: 2
budgets:
  standard: {}
