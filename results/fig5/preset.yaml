seeds: 8
first_seed: 0
conditions: {}
tables: []
regret_seeds: 4
config:
  env:
    env_name: nmatrix
    env_width: 7
    max_time: 500
  general:
    episodes: 2874
    ckpt_frequency_steps: 240000
  planner_policy:
    model:
      custom_model: ppo_fc
test_agents: {}
methods:
  ermas:
    config:
      method: ermas
      ermas:
        teams: 1
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - 10
          - 50
          - 200
    planners: []
    main: false
    oracle: false
  adaptive_lambda:
    config:
      method: ermas_paper
    candidates:
    - ermas:
        epsilon:
          SWEEP:
          - -10
          - 0
          - 10
          - 20
          - 50
    planners: []
    main: false
    oracle: false
  fixed_lambda:
    config:
      method: ermas_paper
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
    planners: []
    main: false
    oracle: false
  meta_step:
    config:
      method: ermas_paper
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
    planners: []
    main: false
    oracle: false
  exact_regret:
    config:
      method: ermas_paper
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
    planners: []
    main: false
    oracle: false
only: null
most_candidates: null
validation:
  seeds: 1
  first_seed: 100
  conditions: {}
  tables: []
  regret_seeds: 0
test:
  seeds: 1
  first_seed: 0
  conditions: {}
  tables: []
  regret_seeds: 0
shared_agents: false
worst_cases: {}
score: mean worst case
audit:
  methods: []
  seeds: 1
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
  adversaries: {}
  probe_iterations: null
  check_episodes: null
planner_seed: 0
