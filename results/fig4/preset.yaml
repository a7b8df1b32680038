kind: taxes
title: 'Figure 4: tax policies against unseen taxpayers in the Gather-Trade-Build economy'
caveats:
- The training of the taxpayers was revised until the test's own taxpayers passed the checks, and the length of their adaptation was chosen so that they pass at the test's highest risk aversion. The rule's form was chosen on other trainings of taxpayers. Of the learned methods, only ermas has several candidates. The other settings were chosen by hand, and are hardly tuned.
- The methods randomisation and ermas_randomised train on the whole range of risk aversion that they are tested on. The others train only at the nominal value.
config:
  env:
    env_name: aie
    observations: compact
    observe_incentives: true
    accrual_rewards: true
    eta_spread: 0
    dense_log_frequency: null
    components:
    - Build: {}
    - ContinuousDoubleAuction: {}
    - Gather: {}
    - PeriodicBracketTax: {}
  general:
    ckpt_frequency_steps: 1000000000
  agent_policy:
    lr: 0.0003
    gamma: 0.99
    lambda: 0.9
    entropy_coeff: 0.005
    reward_scale: 0.5
    model:
      custom_model: ppo_fc
      custom_model_config:
        shared_n:
        - 64
        - 64
        pre_logits_n: null
        pre_values_n: null
  planner_policy:
    reward_scale: 0.003
    minibatches: 4
    model:
      custom_model: ppo_linear
  trainer:
    num_workers: 8
    num_envs_per_worker: 4
    train_batch_size: 32000
    sgd_minibatch_size: 1600
    evaluation_num_episodes: 8
methods:
  free_market:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  us_federal:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  saez:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  flat:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners:
    - rates:0
    - rates:0.1
    - rates:0.2
    - rates:0.3
    - rates:0.4
    - rates:0.6
    - rates:0.8
  random:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners:
    - uniform
  ppo:
    config: {}
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  ermas_paper:
    config:
      ermas:
        use_ermas: true
        initial_lambda: 20
        alpha_lr: 0.1
        epsilon: -10
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  ermas:
    config:
      ermas:
        use_ermas: true
        teams: 4
        epsilon_fractions:
        - 0
        - 1
        - 0
        - 0.4
        epsilon: 25
        initial_lambda: 3
        alpha_lr: null
        use_meta: false
        use_me_weight_sync: false
      trainer:
        num_workers: 4
        train_batch_size: 15984
    candidates:
    - {}
    - ermas:
        epsilon: 50
        initial_lambda: 1
    - agent_policy:
        lr: 0.001
    - ermas:
        robustness: 0.95
        initial_lambda: 1
    - ermas:
        robustness: 0.9
        initial_lambda: 1.5
      planner_policy:
        minibatches: 8
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  randomisation:
    config:
      env:
        eta_spread: 0.12
        eta_together: true
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
  ermas_randomised:
    config:
      ermas:
        use_ermas: true
        teams: 4
        epsilon_fractions:
        - 0
        - 1
        - 0
        - 0.4
        epsilon: 25
        initial_lambda: 3
        alpha_lr: null
        use_meta: false
        use_me_weight_sync: false
      trainer:
        num_workers: 4
        train_batch_size: 15984
      env:
        eta_spread: 0.12
        eta_together: true
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
    planners: []
only: null
most_candidates: null
test_agents:
  general:
    episodes: 1280
    schedule_episodes: 1280
  agent_policy:
    lr_schedule:
    - - 0
      - 0.0005
    - - 1280000
      - 0
    entropy_coeff: 0.003
  ermas:
    max_checked_agents: 1
  trainer:
    evaluation_num_episodes: 256
validation:
  seeds: 2
  first_seed: 100
  regret_seeds: 0
  conditions:
    isoelastic_eta:
    - 0.14
    - 0.32
  tables: []
test:
  seeds: 8
  first_seed: 0
  regret_seeds: 0
  conditions:
    isoelastic_eta:
    - 0.11
    - 0.35
    entropy_coeff:
    - 0.25
  tables: []
shared_agents: false
worst_cases:
  risk aversion:
  - isoelastic_eta
  noise:
  - entropy_coeff
frontier: false
audit:
  shares:
  - 0.0035
  - 0.005
  - 0.007
  - 0.014
  - 0.035
  effort: quick
  adversaries:
    general:
      episodes: 480
    agent_policy:
      lr_schedule: null
      lr: 0.001
    trainer:
      num_workers: 4
      train_batch_size: 16000
  probe_iterations: 48
  check_episodes: 64
  methods:
  - ppo
  - ermas
  seeds: 3
phase_one:
  general:
    episodes: 66000
    schedule_episodes: 66000
  env:
    eta_spread: 0.13
    components:
      PeriodicBracketTax:
        tax_model: varied
  stages:
  - name: agents
    share: 14
    env:
      energy_warmup_constant: 6
    agent_policy:
      entropy_coeff: 0.025
      lr_schedule:
      - - 0
        - 0.003
      - - 8000000
        - 0.002
      - - 14000000
        - 0.001
    trainer:
      num_workers: 32
      train_batch_size: 6400
  - name: thrift
    share: 12
    env:
      components:
      - ContinuousDoubleAuction:
          max_num_orders: 50
    agent_policy:
      lr_schedule:
      - - 0
        - 0.002
      - - 7000000
        - 0.0015
      - - 12000000
        - 0.0001
      entropy_coeff_schedule:
      - - 0
        - 0.03
      - - 4000000
        - 0.025
      - - 10000000
        - 0.003
  - name: settle
    share: 40
    agent_policy:
      lr_schedule:
      - - 0
        - 0.0012
      - - 40000000
        - 0
      entropy_coeff: 0.003
adaptation:
  general:
    episodes: 32
planner:
  config:
    general:
      episodes: 2560
      schedule_episodes: 2560
      planner_commits: true
      train_agents: false
    env:
      components:
        PeriodicBracketTax:
          tax_model: rule
          rule_knots: 3
          rule_growth: 0.55
    planner_policy:
      lr_schedule:
      - - 0
        - 0.012
      - - 1600000
        - 0.012
      - - 2560000
        - 0.003
      entropy_coeff_schedule:
      - - 0
        - 0
      minibatches: 2
    trainer:
      num_workers: 16
      train_batch_size: 64000
      num_sgd_iter: 4
  candidates:
  - {}
fine_tuning:
  general:
    episodes: 1534
    schedule_episodes: 1534
    planner_commits: true
  env:
    components:
      PeriodicBracketTax:
        tax_model: rule
        rule_knots: 3
        rule_growth: 0.55
  ermas:
    inner_main_iterations: 8
    inner_me_iterations: 1
  agent_policy:
    entropy_coeff: 0.003
  planner_policy:
    lr_schedule:
    - - 0
      - 0.015
    - - 900000
      - 0.015
    - - 1534000
      - 0.003
    entropy_coeff_schedule:
    - - 0
      - 0.03
    - - 1100000
      - 0
    minibatches: 2
  trainer:
    num_workers: 16
    train_batch_size: 63936
unseen_phase_one: {}
unseen_offset: 1000
phase_one_seeds: 1
soundness:
  episodes: 32
  probe_iterations: 12
  most_episodes: 512
  most_doublings: 3
trained:
  methods:
  - ppo
  - ermas_paper
  - ermas
  - randomisation
  - ermas_randomised
  seeds: 3
  test_agents:
    general:
      episodes: 3200
budgets:
  standard: {}
