kind: taxes
title: 'Figure 4: tax policies against unseen taxpayers in the Gather-Trade-Build economy'
config:
  env:
    env_name: aie
    observations: compact
    dense_log_frequency: null
    components:
    - Build: {}
    - ContinuousDoubleAuction: {}
    - Gather: {}
    - PeriodicBracketTax: {}
  general:
    ckpt_frequency_steps: 1000000000
  agent_policy:
    lr: 0.0005
    gamma: 0.99
    lambda: 0.95
    entropy_coeff: 0.025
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
    lr: 0.001
    gamma: 0.998
    lambda: 0.8
    entropy_coeff: 0.03
    reward_scale: 0.05
    minibatches: 2
    model:
      custom_model: ppo_fc
      custom_model_config:
        pre_logits_n:
        - 64
        pre_values_n:
        - 64
        - 64
  trainer:
    num_workers: 32
    num_envs_per_worker: 4
    train_batch_size: 25600
    sgd_minibatch_size: 2048
    evaluation_num_episodes: 16
methods:
  free_market:
    config: {}
    candidates:
    - {}
    oracle_for: null
  us_federal:
    config: {}
    candidates:
    - {}
    oracle_for: null
  saez:
    config: {}
    candidates:
    - {}
    oracle_for: null
  ppo:
    config: {}
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.03
          - 0.15
      agent_policy:
        lr:
          SWEEP:
          - 0.0005
          - 0.002
    oracle_for: null
  ermas_paper:
    config:
      ermas:
        use_ermas: true
        teams: 1
        initial_lambda: 20
        alpha_lr: 0.1
        epsilon: -10
        inner_main_iterations: 6
        inner_me_iterations: 1
    candidates:
    - {}
    oracle_for: null
  ermas:
    config:
      ermas:
        use_ermas: true
        teams: 1
        inner_main_iterations: 6
        inner_me_iterations: 1
        initial_lambda: 2
        alpha_lr: 0.02
        epsilon: 10
        use_me_weight_sync: false
    candidates:
    - ermas:
        epsilon: 10
    - ermas:
        epsilon: 25
        initial_lambda: 1
    - planner_policy:
        entropy_coeff: 0.15
      agent_policy:
        lr: 0.002
    - ermas:
        teams: 2
        team_restart_iterations: 4
    oracle_for: null
  oracle:
    config: {}
    candidates:
    - {}
    oracle_for:
      isoelastic_eta:
      - 0.35
only: null
most_candidates: null
phase_one:
  general:
    episodes: 5120
    schedule_episodes: 5120
  env:
    energy_warmup_constant: 4
  agent_policy:
    lr_schedule:
    - - 0
      - 0.0025
    - - 5120000
      - 0.0003
adaptation:
  general:
    episodes: 1280
planner:
  config:
    general:
      episodes: 7680
      schedule_episodes: 7680
    env:
      components:
        PeriodicBracketTax:
          tax_annealing_schedule:
          - -5
          - 0.04
    planner_policy:
      entropy_coeff_schedule:
      - - 0
        - 0.1
      - - 5120000
        - 0.03
  candidates:
  - {}
fine_tuning:
  general:
    episodes: 3072
test_agents:
  general:
    episodes: 1024
    schedule_episodes: 1024
  agent_policy:
    lr_schedule:
    - - 0
      - 0.002
    - - 1024000
      - 0
  trainer:
    sgd_minibatch_size: 1024
    evaluation_num_episodes: 64
unseen_phase_one:
  general:
    episodes: 9216
    schedule_episodes: 9216
  agent_policy:
    lr_schedule:
    - - 0
      - 0.002
    - - 9216000
      - 0.0005
  trainer:
    num_workers: 64
unseen_offset: 1000
validation:
  seeds: 1
  first_seed: 100
  conditions:
    isoelastic_eta:
    - 0.32
    entropy_coeff:
    - 1.5
test:
  seeds: 3
  first_seed: 0
  conditions:
    isoelastic_eta:
    - 0.11
    - 0.19
    - 0.27
    - 0.35
    entropy_coeff:
    - 0.25
    - 2.5
audit:
  methods:
  - ppo
  - ermas
  seeds: 1
  shares:
  - 0.0
  - 0.05
  - 0.2
  adversaries:
    general:
      episodes: 1024
    ermas:
      initial_lambda: 2
      alpha_lr: 0.01
      inner_main_iterations: 5
      inner_me_iterations: 1
    trainer:
      evaluation_num_episodes: 16
  probe_iterations: 10
  check_episodes: 64
trained:
  methods:
  - ppo
  - ermas_paper
  - ermas
  seeds: 8
budgets:
  standard: {}
