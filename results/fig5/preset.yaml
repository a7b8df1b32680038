seeds: 8
first_seed: 0
regret_seeds: 4
kind: curves
title: 'Figure 5: adversaries against one frozen planner in the N-matrix game'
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
only: null
most_candidates: null
planner_seed: 0
audit:
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
budgets:
  standard: {}
