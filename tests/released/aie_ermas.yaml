# The whole curriculum: agents alone in a free market, then a planner, then ERMAS fine-tuning.
# Change general.episodes, and the stages and their schedules scale with it.
env:
  env_name: aie
  observations: compact
  dense_log_frequency: null
general:
  episodes: 40000
  schedule_episodes: 40000
  ckpt_frequency_steps: 5000000
ermas:
  epsilon: 10
  alpha_lr: 0.05
  inner_main_iterations: 4
  inner_me_iterations: 2
agent_policy:
  lr: 0.0005
  gamma: 0.99
  lambda: 0.95
  reward_scale: 0.5
  model:
    custom_model: ppo_fc
    custom_model_config: {shared_n: [64, 64], pre_logits_n: null, pre_values_n: null}
planner_policy:
  lr: 0.001
  entropy_coeff: 0.02
  lambda: 0.8
  reward_scale: 0.05
  minibatches: 2
  model:
    custom_model: ppo_fc
    custom_model_config: {pre_logits_n: [64], pre_values_n: [64, 64]}
trainer:
  num_workers: 32
  train_batch_size: 25600
  sgd_minibatch_size: 2048
  evaluation_num_episodes: 16
stages:
  - name: agents
    share: 12
    env:
      energy_warmup_constant: 8  # Labour starts out free, so that agents explore.
      components: [PeriodicBracketTax: {disable_taxes: true}]
    general: {train_planner: false}
    agent_policy:
      lr_schedule: [[0, 0.002], [12000000, 0.0005]]
    planner_policy:
      model: {custom_model: random}
  - name: planner
    share: 24
    env:
      # The cap on rates rises from 10% to 100% over the first third of the stage.
      components: [PeriodicBracketTax: {tax_annealing_schedule: [-7, 0.0143]}]
    planner_policy:
      entropy_coeff_schedule: [[0, 0.2], [12000000, 0.02]]
  - name: ermas
    share: 4
    ermas: {use_ermas: true}
