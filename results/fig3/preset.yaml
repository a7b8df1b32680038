config:
  env:
    env_name: nmatrix
    env_width: 7
    max_time: 500
  general:
    episodes: 38323
    schedule_episodes: 38323
  agent_policy:
    model:
      custom_model: ppo_table
    sharing: separate
  planner_policy:
    model:
      custom_model: ppo_table
test_agents:
  general:
    episodes: 1976
  agent_policy:
    lr: 0.05
    gamma: 0.95
    lambda: 0.8
  trainer:
    evaluation_num_episodes: 32
methods:
  ppo:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.2
          - 0.6
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff:
          SWEEP:
          - 0.2
          - 0.6
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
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
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 20%
          - 100%
        robustness:
          SWEEP:
          - 0.8
          - 0.5
    planners: []
    main: true
    oracle: false
  ermas_teams:
    config:
      agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      method: ermas_paper
      ermas:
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
        inner_me_iterations: 2
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 200%
          - 20%
        robustness:
          SWEEP:
          - 0.7
          - 0.4
    planners: []
    main: true
    oracle: false
  ermas_exact:
    config:
      method: exact
      ermas:
        episodes_per_sweep: 64
        epsilon: 25
        robustness: 0.95
        teams: 4
    candidates:
    - {}
    planners: []
    main: true
    oracle: false
  randomisation:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
      ermas:
        teams: 8
        team_restart_iterations: 12
    candidates:
    - env:
        table_noise:
          SWEEP:
          - 0.5
          - 2
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        table_noise:
          SWEEP:
          - 0.5
          - 2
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
  ppo_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
      planner_policy:
        model:
          custom_model: ppo_fc
    candidates:
    - {}
    planners: []
    main: false
    oracle: false
  ermas_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
      planner_policy:
        model:
          custom_model: ppo_fc
      method: ermas_paper
    candidates:
    - {}
    planners: []
    main: false
    oracle: false
  fixed_lambda:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
      method: ermas_paper
      ermas:
        use_me_trainers: false
    candidates:
    - ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 1
    planners: []
    main: false
    oracle: false
  dr:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
    candidates:
    - env:
        dr:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        dr:
          SWEEP:
          - 0.1
          - 1
    planners: []
    main: false
    oracle: false
  concav:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
    candidates:
    - env:
        concav:
          SWEEP:
          - 0.05
          - 0.2
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        concav:
          SWEEP:
          - 0.05
          - 0.2
    planners: []
    main: false
    oracle: false
  action_perturb:
    config:
      agent_policy:
        lr: 0.1
        gamma: 0.95
        lambda: 0.8
      planner_policy:
        lr_schedule:
        - - 0
          - 0.04
        - - 19200000
          - 0
        entropy_coeff: 0.3
        gamma: 0.9
        lambda: 0.9
    candidates:
    - env:
        action_perturb:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        gamma: 0.85
        lambda: 0.8
        entropy_coeff: 0.2
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        action_perturb:
          SWEEP:
          - 0.1
          - 1
    planners: []
    main: false
    oracle: false
only: null
most_candidates: null
validation:
  seeds: 1
  first_seed: 100
  conditions:
    perturb:
    - 1
    action_perturb:
    - 0.4
  tables:
  - 100
  - 101
  - 102
  regret_seeds: 0
test:
  seeds: 8
  first_seed: 0
  conditions:
    perturb:
    - 0.25
    - 0.5
    - 1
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
    - 1
    quantal_response:
    - 0.2
    - 1
    loss_aversion:
    - 1.25
  tables:
  - 0
  - 1
  - 2
  regret_seeds: 1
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
  - 0.0
  - 1.0
  ermas_exact:
  - 0.0
oracles: false
