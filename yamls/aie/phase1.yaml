# Phase one alone: agents learn to gather, trade and build in a free market.
env:
  env_name: aie
  observations: compact
  energy_warmup_constant: 8  # Labour starts out free, so that agents explore.
  dense_log_frequency: null
  components:
    - Build:
    - ContinuousDoubleAuction:
    - Gather:
    - PeriodicBracketTax: {disable_taxes: true}
general:
  episodes: 12000
  schedule_episodes: 12000
  train_planner: false
  ckpt_frequency_steps: 5000000
agent_policy:
  lr_schedule: [[0, 0.002], [12000000, 0.0005]]
  gamma: 0.99
  lambda: 0.95
  reward_scale: 0.5
  model:
    custom_model: ppo_fc
    custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
planner_policy:
  model: {custom_model: random}
trainer:
  num_workers: 32
  train_batch_size: 25600
  sgd_minibatch_size: 2048
  evaluation_num_episodes: 16
