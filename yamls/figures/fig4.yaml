kind: taxes
title: "Figure 4: tax policies against unseen taxpayers in the Gather-Trade-Build economy"
caveats:
  - >-
    The test agents respond too little to taxes. They are paid at once but taxed only at the end of
    the period, and they discount the later payment. So they keep working at rates where doing
    nothing would serve them better, and high taxes look less harmful than they are. Do not rank tax
    policies by this figure.
  - >-
    The methods ppo and ermas have four candidates each. The validation's score, and the longer
    phase one that the test agents start from at the standard budget, were chosen after seeing
    validation results and before any test.

# What all stages share. A stage changes a component by its name: `components: {NAME: {…}}`.
config:
  env:
    env_name: aie
    observations: compact
    dense_log_frequency: null
    components: [Build: {}, ContinuousDoubleAuction: {}, Gather: {}, PeriodicBracketTax: {}]
  general: {ckpt_frequency_steps: 1000000000}
  agent_policy:
    lr: 0.0005
    gamma: 0.99
    lambda: 0.95
    entropy_coeff: 0.025
    reward_scale: 0.5
    model:
      custom_model: ppo_fc
      custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
  planner_policy:
    lr: 0.001
    gamma: 0.998
    lambda: 0.8
    entropy_coeff: 0.03
    reward_scale: 0.05
    minibatches: 2
    model:
      custom_model: ppo_fc
      custom_model_config: {pre_logits_n: [64], pre_values_n: [64, 64]}
  # 128 environments, and 200 steps of each in a PPO iteration.
  trainer:
    num_workers: 32
    num_envs_per_worker: 4
    train_batch_size: 25600
    sgd_minibatch_size: 2048
    evaluation_num_episodes: 16

# Schedules stretch by episodes over schedule_episodes. Annealing and warm-up count the episodes of
# one environment.
phase_one:
  general: {episodes: 5120, schedule_episodes: 5120}
  env: {energy_warmup_constant: 4}
  agent_policy: {lr_schedule: [[0, 0.0025], [5120000, 0.0003]]}
adaptation:
  general: {episodes: 1280}
planner:
  config:
    general: {episodes: 7680, schedule_episodes: 7680}
    # The cap on rates rises from 20% to 100% over the first third of the stage.
    env: {components: {PeriodicBracketTax: {tax_annealing_schedule: [-5, 0.04]}}}
    planner_policy: {entropy_coeff_schedule: [[0, 0.1], [5120000, 0.03]]}
fine_tuning:
  # A whole number of outer iterations for every method.
  general: {episodes: 3072}
test_agents:
  general: {episodes: 1024, schedule_episodes: 1024}
  # They adapt quickly, and come to rest before they are measured.
  agent_policy: {lr_schedule: [[0, 0.002], [1024000, 0]]}
  trainer: {sgd_minibatch_size: 1024, evaluation_num_episodes: 64}

methods:
  free_market: {}
  us_federal: {}
  saez: {}
  ppo:
    candidates:
      - planner_policy: {entropy_coeff: {SWEEP: [0.03, 0.15]}}
        agent_policy: {lr: {SWEEP: [0.0005, 0.002]}}
  ermas_paper:
    config:
      ermas: &loop
        use_ermas: true
        teams: 1
        initial_lambda: 20
        alpha_lr: 0.1
        epsilon: -10
        inner_main_iterations: 6
        inner_me_iterations: 1
  ermas:
    config:
      # Probes keep what they have learned, since one iteration finds almost no regret.
      ermas: {<<: *loop, initial_lambda: 2, alpha_lr: 0.02, epsilon: 10, use_me_weight_sync: false}
    candidates:
      - ermas: {epsilon: 10}
      - ermas: {epsilon: 25, initial_lambda: 1}
      - planner_policy: {entropy_coeff: 0.15}
        agent_policy: {lr: 0.002}
      - ermas: {teams: 2, team_restart_iterations: 4}
  oracle:
    oracle_for: {isoelastic_eta: [0.35]}

# The nominal condition has isoelastic_eta 0.23 and entropy_coeff 0.025.
unseen_offset: 1000
validation:
  first_seed: 100
  seeds: 1
  conditions: {isoelastic_eta: [0.32], entropy_coeff: [1.5]}
test:
  seeds: 3
  conditions:
    isoelastic_eta: [0.11, 0.19, 0.27, 0.35]
    entropy_coeff: [0.25, 2.5]
audit:
  methods: [ppo, ermas]
  seeds: 1
  shares: [0, 0.05, 0.2]
  adversaries:
    general: {episodes: 1024}
  probe_iterations: 10
  effort: standard
trained:
  methods: [ppo, ermas_paper, ermas]
  seeds: 8

budgets:
  quick:
    config:
      env: {episode_length: 400}
      # 32 environments, and 100 steps of each in a PPO iteration.
      trainer:
        num_workers: 8
        train_batch_size: 3200
        sgd_minibatch_size: 800
        evaluation_num_episodes: 8
    phase_one:
      general: {episodes: 640, schedule_episodes: 640}
      # Agents who have not learned to build by the time that labour costs full stay idle.
      env: {energy_warmup_constant: 3.2}
      agent_policy: {lr_schedule: [[0, 0.004], [256000, 0.001]]}
    adaptation: {general: {episodes: 64}}
    planner:
      config:
        general: {episodes: 384, schedule_episodes: 384}
        env: {components: {PeriodicBracketTax: {tax_annealing_schedule: [-1, 0.2]}}}
        planner_policy: {entropy_coeff_schedule: [[0, 0.1], [102400, 0.03]]}
    fine_tuning: {general: {episodes: 96}}
    test_agents:
      general: {episodes: 64, schedule_episodes: 64}
      agent_policy: {lr_schedule: [[0, 0.002], [25600, 0]]}
      trainer: {sgd_minibatch_size: 800, evaluation_num_episodes: 8}
    most_candidates: 1
    test:
      seeds: 2
      conditions: {isoelastic_eta: [0.35], entropy_coeff: [0.25]}
    audit:
      shares: [0.05]
      adversaries: {general: {episodes: 64}}
      probe_iterations: 1
      effort: quick
  standard:
    # After the short phase one, agents still waste labour, and give up under any high tax.
    unseen_phase_one:
      general: {episodes: 9216, schedule_episodes: 9216}
      agent_policy: {lr_schedule: [[0, 0.002], [9216000, 0.0005]]}
      trainer: {num_workers: 64}
  paper:
    config:
      env: {observations: full, planner_gets_spatial_info: false}
      agent_policy:
        lr: 0.0003
        gamma: 0.998
        lambda: 0.98
        reward_scale: 1
        model: {custom_model: keras_conv_lstm}
      planner_policy:
        lr: 0.0001
        lambda: 0.98
        entropy_coeff: 0.125
        reward_scale: 1
        minibatches: null
        model:
          custom_model: keras_conv_lstm
          custom_model_config: {fc_dim: 256, lstm_cell_size: 256}
      trainer:
        num_workers: 15
        train_batch_size: 12000
        sgd_minibatch_size: 3000
        evaluation_num_episodes: 5
    phase_one:
      general: {episodes: 25000, schedule_episodes: null}
      env: {energy_warmup_constant: 10000, energy_warmup_method: auto}
      agent_policy: {lr_schedule: null}
      trainer: &curriculum {num_envs_per_worker: 2, train_batch_size: 6000, sgd_minibatch_size: 1500}
    adaptation: &phase_two
      general: {episodes: 4000000, schedule_episodes: null}
      env: {components: {PeriodicBracketTax: {tax_annealing_schedule: [-100, 0.001]}}}
      trainer: *curriculum
    planner:
      config:
        <<: *phase_two
        planner_policy: {entropy_coeff_schedule: [[0, 2], [50000000, 0.125]]}
    fine_tuning: {general: {episodes: 50000}}
    test_agents:
      general: {episodes: 20000, schedule_episodes: 20000}
      agent_policy: {lr_schedule: [[0, 0.0003], [20000000, 0]]}
      trainer: {sgd_minibatch_size: 3000}
    methods:
      ppo:
        candidates:
          - planner_policy: {entropy_coeff: {SWEEP: [0.125, 0.05]}}
            agent_policy: {lr: {SWEEP: [0.0003, 0.001]}}
      ermas_paper:
        config:
          ermas: &published_loop {inner_main_iterations: 2, inner_me_iterations: 5}
        candidates:
          - ermas: {epsilon: {SWEEP: [-40, -30, -20, -10, 0]}, alpha_lr: {SWEEP: [0.01, 0.1]}}
      ermas:
        config: {ermas: *published_loop}
        candidates:
          - ermas: {epsilon: 10}
          - ermas: {epsilon: 25, initial_lambda: 1}
          - planner_policy: {entropy_coeff: 0.05}
            agent_policy: {lr: 0.001}
          - ermas: {teams: 2, team_restart_iterations: 400}
      oracle:
        oracle_for: {isoelastic_eta: [0.11, 0.19, 0.27, 0.35], entropy_coeff: [0.25, 2.5]}
    validation: {seeds: 2}
    test: {seeds: 8}
    audit:
      seeds: 8
      adversaries: {general: {episodes: 20000}}
      probe_iterations: 100
