# A planner commits to a tax rule, and trains against taxpayers who come with the package. Each of
# their three trainings gives a hostile team and a selfish one. aie/taxpayers trains such taxpayers.
env:
  env_name: aie
  observations: compact
  observe_incentives: true
  accrual_rewards: true
  eta_spread: 0  # Agents see their risk aversion.
  shuffle_ranks: false
  dense_log_frequency: null
  components:
    - Build:
    - ContinuousDoubleAuction:
    - Gather:
    - PeriodicBracketTax: {tax_model: rule, rule_knots: 3, rule_growth: 0.55}
method: ermas
general:
  episodes: 1918
  schedule_episodes: 1918  # Change general.episodes, and the schedules scale with it.
  planner_commits: true
  restore_tf_weights_agents: trained:taxpayers
ermas:
  teams: 6
  epsilon: 10
  epsilon_fractions: [1, 1, 1, 0, 0, 0]
  robustness: 0.5
  initial_lambda: 1.5
  max_probes: 1
  inner_main_iterations: 10
  exploration: 0
agent_policy:
  lr: 0.0002
  gamma: 0.99
  lambda: 0.9
  entropy_coeff: 0.003
  reward_scale: 0.5
  model:
    custom_model: ppo_fc
    custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
planner_policy:
  lr_schedule: [[0, 0.02], [1200000, 0.02], [1918000, 0.003]]
  entropy_coeff_schedule: [[0, 0]]
  reward_scale: 0.003
  minibatches: 2
  model: {custom_model: ppo_linear}
trainer:
  num_workers: 1
  train_batch_size: 4000
  sgd_minibatch_size: 1000
  evaluation_num_episodes: 4
  final_episodes: 32
# ermas eval and ermas audit start from other taxpayers, who adapt as in Figure 4.
test_agents:
  general:
    restore_tf_weights_agents: trained:test_taxpayers
    episodes: 320
    schedule_episodes: 320
    planner_commits: false  # A planner that trained with commitment brings it along.
  agent_policy:
    lr: 0.0003
    lr_schedule: [[0, 0.0005], [320000, 0]]
    gamma: 0.999
    lambda: 0.97
    vf_loss_coeff: 0.001
  trainer:
    num_workers: 8
    train_batch_size: 32000
    sgd_minibatch_size: 1600
    evaluation_num_episodes: 128
    final_episodes: null
