env:
  env_name: aie
  scenario_name: null
  components:
  - Build:
      payment: 10.0
      payment_max_skill_multiplier: 3.0
      skill_dist: pareto
      build_labor: 10.0
  - ContinuousDoubleAuction:
      max_bid_ask: 10
      order_labor: 0.25
      order_duration: 50
      max_num_orders: 5
  - Gather:
      move_labor: 1.0
      collect_labor: 1.0
      skill_dist: pareto
  - PeriodicBracketTax:
      disable_taxes: false
      tax_model: rule
      period: 100
      rate_min: 0.0
      rate_max: 1.0
      rate_disc: 0.05
      bracket_spacing: us-federal
      usd_scaling: 1000.0
      n_brackets: 5
      top_bracket_cutoff: 100.0
      fixed_bracket_rates: null
      rule_knots: 3
      rule_growth: 0.55
      pareto_weight_type: inverse_income
      saez_fixed_elas: null
      tax_annealing_schedule: null
  n_agents: 4
  active_agents: null
  world_size:
  - 25
  - 25
  episode_length: 1000
  seed: null
  env_layout_file: quadrants
  resource_regen_prob: 0.01
  fixed_four_skill_and_loc: true
  shuffle_ranks: false
  starting_agent_coin: 0.0
  wages_file: null
  wage_scale: 1.0
  observations: compact
  multi_action_mode_agents: false
  multi_action_mode_planner: true
  flatten_observations: true
  flatten_masks: true
  collate_agent_step_and_reset_data: false
  allow_observation_scaling: true
  planner_gets_spatial_info: true
  full_observability: false
  mobile_agent_observation_range: 5
  dense_log_frequency: null
  world_dense_log_frequency: 50
  isoelastic_eta: 0.23
  eta_spread: 0.12
  eta_together: true
  observe_incentives: true
  accrual_rewards: true
  energy_cost: 0.21
  energy_warmup_constant: 0.0
  energy_warmup_method: decay
  planner_reward_type: coin_eq_times_productivity
  mixing_weight_gini_vs_coin: 0.0
general:
  episodes: 1918
  schedule_episodes: 1918
  train_planner: true
  planner_commits: true
  train_agents: false
  num_training_agents: -1
  restore_tf_weights_agents: null
  restore_tf_weights_planner: constant:0.05,0.25,0.25,0.5
  remap: true
  ckpt_frequency_steps: 1000000000
ermas:
  use_ermas: false
  epsilon: 0.0
  teams: 3
  epsilon_fractions: []
  robustness: null
  team_restart_iterations: null
  inner_main_iterations: 2
  initial_lambda: 20.0
  freeze_alpha: false
  max_probes: 8
  max_checked_agents: null
  log_exact_regret: false
  exploration: null
  temperature: null
  restart_in_turn: null
  alpha_lr: 0.01
  regret: probe
  inner_me_iterations: 5
  use_me_trainers: true
  use_me_weight_sync: true
  use_meta: false
  metascale: 0.2
  mix: standardised
  episodes_per_sweep: null
agent_policy:
  lr: 0.0002
  lr_schedule: null
  gamma: 0.99
  lambda: 0.9
  use_gae: true
  clip_param: 0.3
  vf_clip_param: 50.0
  vf_loss_coeff: 0.05
  entropy_coeff: 0.003
  entropy_coeff_schedule: null
  kl_coeff: 0.0
  kl_target: 0.01
  grad_clip: 10.0
  reward_scale: 0.5
  vf_share_layers: false
  model:
    custom_model: ppo_fc
    max_seq_len: 25
    custom_model_config:
      shared_n:
      - 64
      - 64
      pre_logits_n: []
      pre_values_n: []
  sharing: shared
planner_policy:
  lr: 0.0001
  lr_schedule:
  - - 0
    - 0.02
  - - 1200000
    - 0.02
  - - 1918000
    - 0.003
  gamma: 0.998
  lambda: 0.98
  use_gae: true
  clip_param: 0.3
  vf_clip_param: 50.0
  vf_loss_coeff: 0.05
  entropy_coeff: 0.01
  entropy_coeff_schedule:
  - - 0
    - 0.0
  kl_coeff: 0.0
  kl_target: 0.01
  grad_clip: 10.0
  reward_scale: 0.003
  vf_share_layers: false
  model:
    custom_model: ppo_linear
    max_seq_len: 50
    custom_model_config: {}
  minibatches: 2
trainer:
  seed: 3
  num_workers: 4
  num_envs_per_worker: 4
  train_batch_size: 15984
  sgd_minibatch_size: 1600
  num_sgd_iter: 4
  evaluation_num_episodes: 8
  final_episodes: null
  short_episodes: false
  fast_paths: true
  batch_mode: truncate_episodes
  observation_filter: NoFilter
  no_done_at_end: false
  shuffle_sequences: true
  rollout_fragment_length: 200
  evaluation_num_workers: 4
  metrics_smoothing_episodes: 60
metadata:
  project: null
  group: null
  entity: null
  experiment: null
  version: null
  name: randomisation
stages: []
curriculum: []
pbt: null
test_agents: null
method: ppo
deviations: {}
