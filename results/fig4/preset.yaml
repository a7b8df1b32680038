config:
  env:
    env_name: aie
    observations: compact
    observe_incentives: true
    accrual_rewards: true
    eta_spread: 0
    shuffle_ranks: false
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
test_agents:
  general:
    episodes: 320
    schedule_episodes: 320
  agent_policy:
    lr_schedule:
    - - 0
      - 0.0005
    - - 320000
      - 0
    entropy_coeff: 0.003
    gamma: 0.999
    lambda: 0.97
    vf_loss_coeff: 0.001
  trainer:
    evaluation_num_episodes: 128
methods:
  free_market:
    config: {}
    candidates:
    - {}
    planners:
    - free_market
    main: false
    oracle: false
  us_federal:
    config: {}
    candidates:
    - {}
    planners:
    - us_federal
    main: false
    oracle: false
  saez:
    config: {}
    candidates:
    - {}
    planners:
    - saez
    main: false
    oracle: false
  flat:
    config: {}
    candidates:
    - {}
    planners:
    - rates:0.1
    - rates:0.2
    - rates:0.3
    - rates:0.4
    main: false
    oracle: false
  random:
    config: {}
    candidates:
    - {}
    planners:
    - uniform
    main: false
    oracle: false
  ppo:
    config:
      general:
        train_agents: false
      trainer:
        num_workers: 4
        train_batch_size: 15984
        num_sgd_iter: 4
    candidates:
    - {}
    - general:
        restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
    planners: []
    main: false
    oracle: false
  ermas_paper:
    config:
      method: ermas_paper
      ermas:
        initial_lambda: 20
        alpha_lr: 0.1
        epsilon: -10
        inner_main_iterations: 8
        inner_me_iterations: 1
      trainer:
        num_workers: 1
        train_batch_size: 3996
        sgd_minibatch_size: 1000
        evaluation_num_episodes: 4
    candidates:
    - {}
    - general:
        restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
    planners: []
    main: false
    oracle: false
  ermas:
    config:
      method: ermas
      ermas:
        teams: 6
        epsilon: 10
        epsilon_fractions:
        - 1
        - 1
        - 1
        - 0
        - 0
        - 0
        robustness: 0.5
        initial_lambda: 1.5
        max_probes: 1
        inner_main_iterations: 10
        exploration: 0
      trainer:
        num_workers: 1
        train_batch_size: 4000
        sgd_minibatch_size: 1000
        evaluation_num_episodes: 4
    candidates:
    - {}
    - general:
        restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
    planners: []
    main: false
    oracle: false
  randomisation:
    config:
      general:
        train_agents: false
      trainer:
        num_workers: 4
        train_batch_size: 15984
        num_sgd_iter: 4
      env:
        eta_spread: 0.12
        eta_together: true
    candidates:
    - {}
    - general:
        restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
    planners: []
    main: false
    oracle: false
  ermas_randomised:
    config:
      method: ermas
      ermas:
        teams: 6
        epsilon: 10
        epsilon_fractions:
        - 1
        - 1
        - 1
        - 0
        - 0
        - 0
        robustness: 0.5
        initial_lambda: 1.5
        max_probes: 1
        inner_main_iterations: 10
        exploration: 0
      trainer:
        num_workers: 1
        train_batch_size: 4000
        sgd_minibatch_size: 1000
        evaluation_num_episodes: 4
      env:
        eta_spread: 0.12
        eta_together: true
    candidates:
    - {}
    - general:
        restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
    planners: []
    main: false
    oracle: false
only: null
most_candidates: null
validation:
  seeds: 1
  first_seed: 100
  conditions:
    isoelastic_eta:
    - 0.14
    - 0.32
  tables: []
  regret_seeds: 0
test:
  seeds: 8
  first_seed: 0
  conditions:
    isoelastic_eta:
    - 0.11
    - 0.19
    - 0.27
    - 0.35
    entropy_coeff:
    - 0.025
    - 0.25
    - 2.5
  tables: []
  regret_seeds: 0
shared_agents: false
worst_cases:
  risk aversion:
  - isoelastic_eta
  noise:
  - entropy_coeff
score: geometric mean
audit:
  methods:
  - ppo
  - ermas
  seeds: 8
  shares:
  - 0.003
  - 0.006
  - 0.012
  - 0.018
  - 0.03
  effort: quick
  adversaries:
    general:
      episodes: 240
    agent_policy:
      lr_schedule: null
      lr: 0.0005
    trainer:
      num_workers: 1
      train_batch_size: 4000
      sgd_minibatch_size: 1000
  probe_iterations: 8
  check_episodes: null
phase_one:
  general:
    episodes: 36000
    schedule_episodes: 36000
    train_planner: false
  planner_policy:
    model:
      custom_model: random
  env:
    eta_spread: 0.13
    shuffle_ranks: true
    components:
      PeriodicBracketTax:
        tax_model: varied
  stages:
  - name: agents
    share: 8
    env:
      energy_warmup_constant: 6
      isoelastic_eta: 0.15
      eta_spread: 0.05
    agent_policy:
      entropy_coeff: 0.025
      lr_schedule:
      - - 0
        - 0.003
      - - 5000000
        - 0.002
      - - 8000000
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
    share: 16
    agent_policy:
      lr_schedule:
      - - 0
        - 0.0012
      - - 16000000
        - 0
      entropy_coeff: 0.003
planners:
  general:
    episodes: 1918
    schedule_episodes: 1918
    planner_commits: true
  env:
    components:
      PeriodicBracketTax:
        tax_model: rule
        rule_knots: 3
        rule_growth: 0.55
  ermas:
    teams: 3
  agent_policy:
    lr: 0.0002
    entropy_coeff: 0.003
  planner_policy:
    lr_schedule:
    - - 0
      - 0.02
    - - 1200000
      - 0.02
    - - 1918000
      - 0.003
    entropy_coeff_schedule:
    - - 0
      - 0
    minibatches: 2
taxpayers:
  seeds: 3
  first_seed: 0
validation_taxpayers:
  seeds: 1
  first_seed: 1100
test_taxpayers:
  seeds: 8
  first_seed: 1000
oracles: true
soundness:
  episodes: 32
  most_switches: 12
trained:
  methods:
  - ppo
  - ermas_paper
  - ermas
  - randomisation
  - ermas_randomised
  seeds: null
  test_agents: {}
