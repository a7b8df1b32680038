# The training settings of fig4.py. The test's conditions are there.
# What all stages share. A stage changes a component by its name: `components: {NAME: {…}}`.
config:
  env:
    env_name: aie
    observations: compact
    observe_incentives: true
    accrual_rewards: true
    eta_spread: 0  # Agents see their risk aversion, which only some stages vary.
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
  general: {episodes: 66000, schedule_episodes: 66000, train_planner: false}
  planner_policy: {model: {custom_model: random}}
  env:
    eta_spread: 0.13
    components: {PeriodicBracketTax: {tax_model: varied}}
  stages:
    - name: agents
      share: 14
      env: {energy_warmup_constant: 6}
      agent_policy:
        entropy_coeff: 0.025
        lr_schedule: [[0, 0.003], [8000000, 0.002], [14000000, 0.001]]
      trainer: {num_workers: 32, train_batch_size: 6400}
    - name: thrift
      share: 12
      env:
        components: [ContinuousDoubleAuction: {max_num_orders: 50}]
      agent_policy:
        lr_schedule: [[0, 0.002], [7000000, 0.0015], [12000000, 0.0001]]
        entropy_coeff_schedule: [[0, 0.03], [4000000, 0.025], [10000000, 0.003]]
    - name: settle
      share: 40
      agent_policy:
        lr_schedule: [[0, 0.0012], [40000000, 0]]
        entropy_coeff: 0.003
# The planner commits to a rule that follows output. The taxpayers already know how to respond.
planner:
  config:
    general: {episodes: 2560, schedule_episodes: 2560, planner_commits: true, train_agents: false}
    # With a base for each bracket and a free g, it learns the quirks of its own taxpayers.
    env: &rule
      components: {PeriodicBracketTax: {tax_model: rule, rule_knots: 3, rule_growth: 0.55}}
    planner_policy:
      lr_schedule: [[0, 0.012], [1600000, 0.012], [2560000, 0.003]]
      entropy_coeff_schedule: [[0, 0]]
      minibatches: 2
    trainer: {num_workers: 16, train_batch_size: 64000, num_sgd_iter: 4}
# Rollouts stop just short of the episodes' end, where each team's mean return becomes a baseline.
fine_tuning:
  general: {episodes: 1534, schedule_episodes: 1534, planner_commits: true}
  env: *rule
  agent_policy: {entropy_coeff: 0.003}
  planner_policy:
    lr_schedule: [[0, 0.015], [900000, 0.015], [1534000, 0.003]]
    entropy_coeff_schedule: [[0, 0.03], [1100000, 0]]
    minibatches: 2
  trainer: {num_workers: 16, train_batch_size: 63936}
test_agents:
  general: {episodes: 1280, schedule_episodes: 1280}
  # They adapt, and come to rest before they are measured.
  agent_policy: {lr_schedule: [[0, 0.0005], [1280000, 0]], entropy_coeff: 0.003}
  # They share a policy, and each episode deals the ranks of pay anew, so one stands for all.
  ermas: {max_checked_agents: 1}
  trainer: {evaluation_num_episodes: 256}

methods:
  free_market: {planners: [free_market]}
  us_federal: {planners: [us_federal]}
  saez: {planners: [saez]}
  flat:
    planners: ["rates:0", "rates:0.1", "rates:0.2", "rates:0.3", "rates:0.4", "rates:0.6", "rates:0.8"]
  random: {planners: [uniform]}
  ppo: {}
  ermas_paper:
    config:
      method: ermas_paper
      ermas: {initial_lambda: 20, alpha_lr: 0.1, epsilon: -10, inner_main_iterations: 8, inner_me_iterations: 1}
  ermas:  # The published method, with teams
    config: &teams
      method: ermas_paper
      ermas:
        teams: 4
        epsilon_fractions: [0, 1, 0, 0.4]
        epsilon: 25
        initial_lambda: 3
        alpha_lr: null
        use_meta: false
        inner_main_iterations: 8
        inner_me_iterations: 1
        # Probes keep what they have learned, since one iteration finds almost no regret.
        use_me_weight_sync: false
      trainer: {num_workers: 4, train_batch_size: 15984}
    candidates:
      - {}
      - ermas: {epsilon: 50, initial_lambda: 1}
      - agent_policy: {lr: 0.001}
      - ermas: {robustness: 0.95, initial_lambda: 1}
      - {ermas: {robustness: 0.9, initial_lambda: 1.5}, planner_policy: {minibatches: 8}}
  # ermas_new: {config: {method: ermas, ermas: {teams: 4, inner_main_iterations: 2}, trainer: {num_workers: 4, train_batch_size: 15984}}}
  randomisation:
    config:
      env: &any_eta {eta_spread: 0.12, eta_together: true}
  ermas_randomised:
    config: {<<: *teams, env: *any_eta}

# Independent trainings of taxpayers. The seeds of a split take those of the split in turn.
taxpayers: {first_seed: 0, seeds: 1}
validation_taxpayers: {first_seed: 1000, seeds: 1}
test_taxpayers: {first_seed: 1000, seeds: 1}
validation: {first_seed: 100, seeds: 2}
test: {seeds: 8}
soundness: {episodes: 32, probe_iterations: 12, most_episodes: 512, most_doublings: 3}
audit:
  methods: [ppo, ermas]
  seeds: 3
  shares: [0.0035, 0.005, 0.007, 0.014, 0.035]  # About 5% to 50% of the agents' mean utility.
  adversaries:
    general: {episodes: 480}
    agent_policy: {lr_schedule: null, lr: 0.001}
    trainer: {num_workers: 4, train_batch_size: 16000}
  probe_iterations: 48
  check_episodes: 64
  effort: quick
trained:
  methods: [ppo, ermas_paper, ermas, randomisation, ermas_randomised]
  seeds: 3
  # A user's schedule may be odd, and agents need longer to find its loopholes.
  test_agents:
    general: {episodes: 3200}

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
    planner:
      config:
        general: {episodes: 256, schedule_episodes: 6400}
        trainer: {train_batch_size: 25600}
    fine_tuning:
      general: {episodes: 127, schedule_episodes: 3900}
      trainer: {train_batch_size: 25536}
    test_agents:
      general: {episodes: 32, schedule_episodes: 3200}
      trainer: {num_workers: 4, train_batch_size: 6400, evaluation_num_episodes: 8}
    methods:
      ermas_paper: {config: {ermas: {inner_main_iterations: 2}}}
      ermas: &quick_teams {config: {ermas: {inner_main_iterations: 2}, trainer: {train_batch_size: 6384}}}
      ermas_randomised: *quick_teams
      flat: {planners: ["rates:0.2"]}
    most_candidates: 1
    validation: {seeds: 1}
    test: {seeds: 2}
    soundness: {episodes: 4, probe_iterations: 1, most_episodes: null, most_doublings: 0}
    audit:
      seeds: 1
      shares: [0.035]
      adversaries: {general: {episodes: 32}, trainer: {train_batch_size: 6400}}
      probe_iterations: 1
      check_episodes: null
    trained: {test_agents: {general: {episodes: 32}}}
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
    planner:
      config:
        general: {episodes: 4000000, schedule_episodes: null, train_agents: true}
        env: &schedule
          components:
            PeriodicBracketTax: {tax_model: model_wrapper, rule_knots: null, rule_growth: null}
        planner_policy:
          lr: 0.0001
          lr_schedule: null
          entropy_coeff_schedule: [[0, 2], [50000000, 0.125]]
        trainer: &published_batch {num_workers: 16, train_batch_size: 12800, num_sgd_iter: 1}
    fine_tuning:
      general: {episodes: 50000, schedule_episodes: null}
      env: *schedule
      agent_policy: {entropy_coeff: 0.025}
      planner_policy: {lr: 0.0001, lr_schedule: null, entropy_coeff_schedule: [[0, 0.125]]}
      trainer: *published_batch
    test_agents:
      general: {episodes: 20000, schedule_episodes: 20000}
      agent_policy: {lr_schedule: [[0, 0.0003], [20000000, 0]], entropy_coeff: 0.025}
    methods:
      ermas_paper:
        config: {ermas: &published_loop {inner_main_iterations: 2, inner_me_iterations: 5}}
        candidates:
          - ermas: {epsilon: {SWEEP: [-40, -30, -20, -10, 0]}, alpha_lr: {SWEEP: [0.01, 0.1]}}
      ermas: &paper_teams {config: {ermas: *published_loop, trainer: {train_batch_size: 3200}}}
      ermas_randomised: *paper_teams
    taxpayers: {seeds: 8}
    validation_taxpayers: {first_seed: 1100, seeds: 2}
    test_taxpayers: {seeds: 8}
    test:
      conditions: {isoelastic_eta: [0.11, 0.19, 0.27, 0.35], entropy_coeff: [0.25, 2.5]}
    soundness: {episodes: 64, probe_iterations: 100}
    audit:
      seeds: 8
      adversaries: {general: {episodes: 20000}, agent_policy: {lr: 0.0003}}
      probe_iterations: 100
      effort: standard
    trained: {test_agents: {general: {episodes: 20000}}}
