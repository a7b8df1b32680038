# Taxpayers for any tax policy: each episode draws a schedule and a risk aversion, and they see both.
env:
  env_name: aie
  observations: compact
  observe_incentives: true
  accrual_rewards: true
  eta_spread: 0.13
  dense_log_frequency: null
  components:
    - Build:
    - ContinuousDoubleAuction:
    - Gather:
    - PeriodicBracketTax: {tax_model: varied}
general:
  episodes: 36000
  schedule_episodes: 36000
  train_planner: false
  ckpt_frequency_steps: 5000000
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
  model: {custom_model: random}
trainer:
  num_workers: 8
  train_batch_size: 32000
  sgd_minibatch_size: 1600
  evaluation_num_episodes: 16
stages:
  - name: agents
    share: 8
    # Labour starts out free and risk aversion low, so that agents explore and learn to work.
    env: {energy_warmup_constant: 6, isoelastic_eta: 0.15, eta_spread: 0.05}
    agent_policy:
      entropy_coeff: 0.025
      lr_schedule: [[0, 0.003], [5000000, 0.002], [8000000, 0.001]]
    trainer: {num_workers: 32, train_batch_size: 6400}
  - name: thrift
    share: 12
    # At the usual limit, skipping a useless order only postpones it, so agents never learn to.
    env:
      components: [ContinuousDoubleAuction: {max_num_orders: 50}]
    agent_policy:
      lr_schedule: [[0, 0.002], [7000000, 0.0015], [12000000, 0.0001]]
      entropy_coeff_schedule: [[0, 0.03], [4000000, 0.025], [10000000, 0.003]]
  - name: settle
    share: 16
    # They learn to trade at the usual limit, and come to rest.
    agent_policy:
      lr_schedule: [[0, 0.0012], [16000000, 0]]
