# The training settings of fig4.py. The test's conditions are there.
# What all stages share. A stage changes a component by its name: `components: {NAME: {…}}`.
config:
  env:
    env_name: aie
    observations: compact
    observe_incentives: true
    accrual_rewards: true
    eta_spread: 0  # Agents see their risk aversion, which only some stages vary.
    shuffle_ranks: false  # So ε, and each check, holds for each rank of pay.
    dense_log_frequency: null
    components: [Build: {}, ContinuousDoubleAuction: {}, Gather: {}, PeriodicBracketTax: {}]
  general: {ckpt_frequency_steps: 1000000000}
  agent_policy:
    lr: 0.0003
    gamma: 0.99
    lambda: 0.9
    entropy_coeff: 0.005
    reward_scale: 0.5
    model:
      custom_model: ppo_fc
      custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
  # A planner that commits always sees the same first observation, so it needs no hidden layer.
  planner_policy:
    reward_scale: 0.003
    minibatches: 4
    model: {custom_model: ppo_linear}
  # A PPO iteration has 32 whole episodes. With less, agents forget one part of them for another.
  trainer:
    num_workers: 8
    num_envs_per_worker: 4
    train_batch_size: 32000
    sgd_minibatch_size: 1600
    evaluation_num_episodes: 8

# Schedules stretch by episodes over schedule_episodes. Annealing and warm-up count the episodes of
# one environment. This stage is the preset aie/taxpayers.
phase_one:
  general: {episodes: 36000, schedule_episodes: 36000, train_planner: false}
  planner_policy: {model: {custom_model: random}}
  env:
    eta_spread: 0.13
    shuffle_ranks: true
    components: {PeriodicBracketTax: {tax_model: varied}}
  stages:
    - name: agents
      share: 8
      env: {energy_warmup_constant: 6, isoelastic_eta: 0.15, eta_spread: 0.05}
      agent_policy:
        entropy_coeff: 0.025
        lr_schedule: [[0, 0.003], [5000000, 0.002], [8000000, 0.001]]
      trainer: {num_workers: 32, train_batch_size: 6400}
    - name: thrift
      share: 12
      env:
        components: [ContinuousDoubleAuction: {max_num_orders: 50}]
      agent_policy:
        lr_schedule: [[0, 0.002], [7000000, 0.0015], [12000000, 0.0001]]
        entropy_coeff_schedule: [[0, 0.03], [4000000, 0.025], [10000000, 0.003]]
    - name: settle
      share: 16
      agent_policy:
        lr_schedule: [[0, 0.0012], [16000000, 0]]
        entropy_coeff: 0.003
# The planner commits to a rule that follows output. Each team starts from one training of taxpayers.
planners:
  general: {episodes: 1918, schedule_episodes: 1918, planner_commits: true}
  # With a base for each bracket and a free g, it learns the quirks of its own taxpayers.
  env:
    components: {PeriodicBracketTax: {tax_model: rule, rule_knots: 3, rule_growth: 0.55}}
  ermas: {teams: 3}
  agent_policy: {lr: 0.0002, entropy_coeff: 0.003}
  planner_policy:
    lr_schedule: [[0, 0.02], [1200000, 0.02], [1918000, 0.003]]
    entropy_coeff_schedule: [[0, 0]]
    minibatches: 2
test_agents:
  general: {episodes: 320, schedule_episodes: 320}
  agent_policy:
    # They adapt, and come to rest before they are measured.
    lr_schedule: [[0, 0.0005], [320000, 0]]
    entropy_coeff: 0.003
    # With the horizon of phase one, the best builder's long first walk seems a loss, and it gives up.
    gamma: 0.999
    lambda: 0.97
    # The critic is then far off, and its errors would wreck the layers that it shares with the policy.
    vf_loss_coeff: 0.001
  trainer: {evaluation_num_episodes: 128}

methods:
  free_market: {planners: [free_market]}
  us_federal: {planners: [us_federal]}
  saez: {planners: [saez]}
  flat: {planners: ["rates:0.1", "rates:0.2", "rates:0.3", "rates:0.4"]}
  random: {planners: [uniform]}
  ppo:
    # The taxpayers already know how to respond. Rollouts stop just short of the episodes' end, where
    # each team's mean return becomes a baseline.
    config: &ppo
      general: {train_agents: false}
      trainer: {num_workers: 4, train_batch_size: 15984, num_sgd_iter: 4}
    # Every method starts from a uniform planner, or from low bases and a steep slope.
    candidates: &starts
      - {}
      - general: {restore_tf_weights_planner: "constant:0.05,0.25,0.25,0.5"}
  ermas_paper:
    config:
      method: ermas_paper
      ermas: {initial_lambda: 20, alpha_lr: 0.1, epsilon: -10, inner_main_iterations: 8, inner_me_iterations: 1}
      trainer: {num_workers: 1, train_batch_size: 3996, sgd_minibatch_size: 1000, evaluation_num_episodes: 4}
    candidates: *starts
  ermas:  # The preset aie/ermas. Each training of taxpayers gives a hostile and a selfish team.
    config: &ermas
      method: ermas
      ermas:
        teams: 6
        epsilon: 10
        epsilon_fractions: [1, 1, 1, 0, 0, 0]
        robustness: 0.5
        initial_lambda: 1.5
        max_probes: 1
        inner_main_iterations: 10
        exploration: 0
      trainer: {num_workers: 1, train_batch_size: 4000, sgd_minibatch_size: 1000, evaluation_num_episodes: 4}
    candidates: *starts
  randomisation:
    config:
      <<: *ppo
      env: &any_eta {eta_spread: 0.12, eta_together: true}
    candidates: *starts
  ermas_randomised:
    config: {<<: *ermas, env: *any_eta}
    candidates: *starts
oracles: true

# Independent trainings of taxpayers. The seeds of a split take those of the split in turn.
taxpayers: {first_seed: 0, seeds: 3}
validation_taxpayers: {first_seed: 1100, seeds: 1}
test_taxpayers: {first_seed: 1000, seeds: 8}
validation: {first_seed: 100, seeds: 1}
score: geometric mean
test: {seeds: 8}
soundness: {episodes: 32, most_switches: 12}
audit:
  methods: [ppo, ermas]
  seeds: 8
  shares: [0.003, 0.006, 0.012, 0.018, 0.03]  # About 5% to 50% of the agents' mean utility.
  adversaries:
    general: {episodes: 240}
    agent_policy: {lr_schedule: null, lr: 0.0005}
    trainer: {num_workers: 1, train_batch_size: 4000, sgd_minibatch_size: 1000}
  probe_iterations: 8
  effort: quick
trained:
  methods: [ppo, ermas_paper, ermas, randomisation, ermas_randomised]

budgets:
  quick:
    config:
      env: {episode_length: 400}
      trainer: {train_batch_size: 12800}
    phase_one:
      general: {episodes: 1920}
      stages: []
      env: {energy_warmup_constant: 100}
      agent_policy: {lr: 0.003, entropy_coeff: 0.025}
    planners:
      general: {episodes: 191, schedule_episodes: 4800}
    test_agents:
      general: {episodes: 32, schedule_episodes: 800}
      trainer: {num_workers: 4, train_batch_size: 6400, evaluation_num_episodes: 8}
    methods:
      ppo: &quick_ppo {config: {trainer: {train_batch_size: 6384}}}
      randomisation: *quick_ppo
      ermas_paper: {config: {ermas: {inner_main_iterations: 4}, trainer: {train_batch_size: 1596}}}
      ermas: &quick_ermas {config: {ermas: {inner_main_iterations: 4}, trainer: {train_batch_size: 1600}}}
      ermas_randomised: *quick_ermas
      flat: {planners: ["rates:0.2"]}
    most_candidates: 1
    oracles: false
    taxpayers: {seeds: 1}
    test_taxpayers: {seeds: 2}
    test: {seeds: 2, conditions: {isoelastic_eta: [0.11, 0.35], entropy_coeff: [0.25]}}
    soundness: {episodes: 4, most_switches: 0}
    audit:
      seeds: 1
      shares: [0.03]
      adversaries: {general: {episodes: 8}, trainer: {train_batch_size: 1600}}
      probe_iterations: 1
  standard: {}
  # The published networks and steps. The planner commits to a schedule, since recurrent agents
  # cannot take up the sight of a rule.
  paper:
    config:
      env: {observations: full, planner_gets_spatial_info: false}
      agent_policy:
        gamma: 0.998
        lambda: 0.98
        entropy_coeff: 0.025
        reward_scale: 1
        model: {custom_model: keras_conv_lstm}
      planner_policy:
        model:
          custom_model: keras_conv_lstm
          custom_model_config: {fc_dim: 256, lstm_cell_size: 256}
      trainer: {num_workers: 15, train_batch_size: 12000, sgd_minibatch_size: 3000}
    phase_one:
      general: {episodes: 400000, schedule_episodes: null}
      stages: []
      env: {energy_warmup_constant: 10000, energy_warmup_method: auto}
    planners:
      general: {episodes: 4000000, schedule_episodes: null}
      env:
        components:
          PeriodicBracketTax: {tax_model: model_wrapper, rule_knots: null, rule_growth: null}
      ermas: {teams: 4}
      agent_policy: {lr: 0.0003, entropy_coeff: 0.025}
      planner_policy:
        lr: 0.0001
        lr_schedule: null
        entropy_coeff_schedule: [[0, 2], [50000000, 0.125]]
    test_agents:
      general: {episodes: 20000, schedule_episodes: 20000}
      agent_policy: {lr_schedule: [[0, 0.0003], [20000000, 0]], entropy_coeff: 0.025, gamma: 0.998, lambda: 0.98, vf_loss_coeff: 0.05}
    methods:
      ppo: &paper_ppo
        config:
          general: {train_agents: true}
          trainer: &published_batch {num_workers: 4, train_batch_size: 3200, num_sgd_iter: 1}
        candidates: [{}]
      randomisation: *paper_ppo
      ermas_paper:
        config: {ermas: {inner_main_iterations: 2, inner_me_iterations: 5}, trainer: *published_batch}
        candidates:
          - ermas: {epsilon: {SWEEP: [-40, -30, -20, -10, 0]}, alpha_lr: {SWEEP: [0.01, 0.1]}}
      ermas: &paper_ermas
        config: {ermas: {teams: 8, epsilon_fractions: [1, 1, 1, 1, 0, 0, 0, 0]}, trainer: *published_batch}
        candidates: [{}]
      ermas_randomised: *paper_ermas
    taxpayers: {seeds: 4}
    validation_taxpayers: {seeds: 2}
    validation: {seeds: 2}
    soundness: {episodes: 64}
    audit:
      seeds: 8
      adversaries: {general: {episodes: 20000}, agent_policy: {lr: 0.0003}}
      probe_iterations: 100
      effort: standard
