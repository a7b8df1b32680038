seeds: 8
first_seed: 0
regret_seeds: 4
kind: curves
title: 'Figure 5: adversaries against one frozen planner in the N-matrix game'
caveats: []
config:
  env:
    env_name: nmatrix
    env_width: 7
    max_time: 500
  general:
    episodes: 2874
    ckpt_frequency_steps: 240000
    train_planner: false
  ermas:
    use_ermas: true
methods:
  adaptive_lambda:
    config: {}
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 0
          - 10
          - 20
          - 50
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  fixed_lambda:
    config:
      ermas:
        use_me_trainers: false
    candidates:
    - ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 0.5
          - 1
          - 4
          - 10
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  meta_step:
    config:
      ermas:
        use_meta: true
        inner_me_iterations: 3
    candidates:
    - ermas:
        metascale:
          SWEEP:
          - 0.05
          - 0.2
          - 1
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  exact_regret:
    config:
      ermas:
        use_me_trainers: false
        regret: exact
        alpha_lr: null
        initial_lambda: 1
      agent_policy:
        model:
          custom_model: ppo_table
        sharing: separate
        lr: 0.2
        entropy_coeff: 0.1
        gamma: 0.9
        lambda: 0.5
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 750
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 200
          - 400
          - 800
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
only: null
most_candidates: null
planner_seed: 0
audit:
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
  adversaries: {}
  probe_iterations: null
  check_episodes: null
budgets:
  standard: {}
