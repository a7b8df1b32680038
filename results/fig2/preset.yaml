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
test_agents:
  general:
    episodes: 287
methods:
  ppo:
    config: {}
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.03
          - 0.3
    - planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    - planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.2
    planners: []
    main: true
    oracle: false
  ermas:
    config:
      method: ermas
      ermas:
        epsilon_fractions:
        - 1
        - 1
        - 1
        - 0
      agent_policy:
        lr: 0.1
        entropy_coeff: 0.025
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
      trainer:
        num_envs_per_worker: 60
        train_batch_size: 3000
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 5%
          - 100%
        robustness:
          SWEEP:
          - 0.3
          - 0.7
    planners: []
    main: true
    oracle: false
  ermas_paper:
    config:
      method: ermas_paper
      ermas:
        use_meta: true
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 5
          - 20
    - ermas:
        epsilon: 5
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    planners: []
    main: true
    oracle: false
  ermas_no_meta:
    config:
      method: ermas_paper
      ermas:
        use_meta: false
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 5
          - 20
    - ermas:
        epsilon: 5
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
    planners: []
    main: false
    oracle: false
  ermas_teams:
    config:
      method: ermas_paper
      ermas:
        use_meta: false
        teams: 8
        epsilon_fractions:
        - 1
        - 0
        - 1
        - 1
        - 0.3
        - 0
        - 1
        - 1
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
      agent_policy:
        model:
          custom_model: ppo_table
        sharing: separate
        lr: 0.1
      planner_policy:
        model:
          custom_model: ppo_table
        lr: 0.03
        entropy_coeff: 0.02
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 60
        train_batch_size: 3000
        sgd_minibatch_size: 3000
        evaluation_num_episodes: 2
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 5%
          - 100%
        robustness:
          SWEEP:
          - 0.3
          - 0.7
    planners: []
    main: true
    oracle: false
  ermas_exact:
    config:
      method: exact
      ermas:
        episodes_per_sweep: 1
        epsilon: 5
        robustness: 0.95
        teams: 4
      agent_policy:
        model:
          custom_model: ppo_table
        sharing: separate
      planner_policy:
        model:
          custom_model: ppo_table
    candidates:
    - {}
    planners: []
    main: true
    oracle: false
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
    planners: []
    main: true
    oracle: false
  uniform:
    config: {}
    candidates:
    - {}
    planners:
    - uniform
    main: true
    oracle: false
  oracle_0.25:
    config:
      env:
        perturb: 0.25
      agent_policy:
        sharing: separate
    candidates:
    - {}
    planners: []
    main: false
    oracle: true
  oracle_0.5:
    config:
      env:
        perturb: 0.5
      agent_policy:
        sharing: separate
    candidates:
    - {}
    planners: []
    main: false
    oracle: true
  oracle_1:
    config:
      env:
        perturb: 1
      agent_policy:
        sharing: separate
    candidates:
    - {}
    planners: []
    main: false
    oracle: true
only: null
most_candidates: null
validation:
  seeds: 2
  first_seed: 100
  conditions:
    perturb:
    - 0.3
    - 0.6
  tables:
  - 100
  regret_seeds: 0
test:
  seeds: 8
  first_seed: 0
  conditions:
    perturb:
    - 0.1
    - 0.2
    - 0.3
    - 0.4
    - 0.5
    - 0.6
    quantal_response:
    - 0.2
    - 1
  tables:
  - 0
  regret_seeds: 2
shared_agents: false
worst_cases:
  spite:
  - perturb
score: mean worst case
audit:
  methods:
  - ppo
  - ermas_paper
  - ermas
  - ermas_exact
  seeds: 2
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
  adversaries: {}
  probe_iterations: null
  check_episodes: null
frontier:
  ermas:
  - 1.0
