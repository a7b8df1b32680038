# The whole curriculum: the first two stages of aie/taxpayers, a planner that commits to a tax rule,
# and then ERMAS. Change general.episodes, and the stages and their schedules scale with it.
env:
  env_name: aie
  observations: compact
  observe_incentives: true
  accrual_rewards: true
  eta_spread: 0  # Agents see their risk aversion, which the first two stages vary.
  dense_log_frequency: null
general:
  episodes: 34000
  schedule_episodes: 34000
  ckpt_frequency_steps: 5000000
ermas:
  epsilon: 25
  initial_lambda: 3
  alpha_lr: null
  use_meta: false
  use_me_weight_sync: false
  inner_main_iterations: 8
  inner_me_iterations: 1
agent_policy:
  lr: 0.0003
  gamma: 0.99
  lambda: 0.9
  entropy_coeff: 0.003
  reward_scale: 0.5
  model:
    custom_model: ppo_fc
    custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
planner_policy:
  lr: 0.012
  reward_scale: 0.003
  minibatches: 2
  model: {custom_model: ppo_linear}
trainer:
  num_workers: 8
  train_batch_size: 32000
  sgd_minibatch_size: 1600
  evaluation_num_episodes: 8
  final_episodes: 64
stages:
  - name: agents
    share: 14
    env:
      energy_warmup_constant: 6
      eta_spread: 0.13
      components: [PeriodicBracketTax: {tax_model: varied}]
    general: {train_planner: false}
    agent_policy:
      entropy_coeff: 0.025
      lr_schedule: [[0, 0.003], [8000000, 0.002], [14000000, 0.001]]
    planner_policy: &no_planner
      model: {custom_model: random}
    trainer: {num_workers: 32, train_batch_size: 6400}
  - name: thrift
    share: 12
    env:
      eta_spread: 0.13
      components:
        - ContinuousDoubleAuction: {max_num_orders: 50}
        - PeriodicBracketTax: {tax_model: varied}
    general: {train_planner: false}
    agent_policy:
      lr_schedule: [[0, 0.002], [7000000, 0.0015], [12000000, 0.0001]]
      entropy_coeff_schedule: [[0, 0.03], [4000000, 0.025], [10000000, 0.003]]
    planner_policy: *no_planner
  - name: planner
    share: 4
    env: &rule
      components: [PeriodicBracketTax: {tax_model: rule, rule_knots: 3, rule_growth: 0.55}]
    general: {planner_commits: true, train_agents: false}  # They already know how to respond.
    planner_policy:
      lr_schedule: [[0, 0.012], [2500000, 0.012], [4000000, 0.003]]
      entropy_coeff_schedule: [[0, 0]]
    trainer: {num_workers: 16, train_batch_size: 64000, num_sgd_iter: 4}
  - name: ermas
    share: 4
    env: *rule
    general: {planner_commits: true}
    method: ermas_paper
    ermas: {teams: 4, epsilon_fractions: [0, 1, 0, 0.4]}
    planner_policy:
      lr_schedule: [[0, 0.012], [2000000, 0.012], [4000000, 0.002]]
      entropy_coeff_schedule: [[0, 0.03], [2000000, 0]]
    # Rollouts stop just short of the episodes' end, where each team's mean becomes a baseline.
    trainer: {num_workers: 4, train_batch_size: 15984}
# ermas eval and ermas audit start from taxpayers that come with the package.
test_agents:
  general:
    restore_tf_weights_agents: trained:test_taxpayers
    episodes: 3200
    schedule_episodes: 1280
    planner_commits: false  # A planner that trained with commitment brings it along.
  agent_policy: {lr_schedule: [[0, 0.0005], [1280000, 0]]}
  trainer: {evaluation_num_episodes: 256, final_episodes: null}
