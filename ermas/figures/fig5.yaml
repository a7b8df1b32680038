# The training settings of fig5.py. Every candidate is a curve.
config:
  env: {env_name: nmatrix, env_width: 7, max_time: 500}
  # 1,440,000 steps. Exact regret is costly, so it is computed only at each kept checkpoint.
  general: {episodes: 2874, ckpt_frequency_steps: 240000}
  planner_policy: {model: {custom_model: ppo_fc}}

methods:
  ermas:  # Its defaults, with one team. All the others are the published method.
    config: {method: ermas, ermas: {teams: 1}}
    candidates:
      - ermas: {epsilon: {SWEEP: [10, 50, 200]}}
  adaptive_lambda:
    config: {method: ermas_paper}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 0, 10, 20, 50]}}
  fixed_lambda:
    config:
      method: ermas_paper
      ermas: {use_me_trainers: false}
    candidates:
      - ermas: {initial_lambda: {SWEEP: [0.1, 0.5, 1, 4, 10]}}
  meta_step:
    config:
      method: ermas_paper
      ermas: {use_meta: true, inner_me_iterations: 3}
    candidates:
      - ermas: {metascale: {SWEEP: [0.05, 0.2, 1]}}
  # Those three have the published networks and probes. These have tables of logits and short episodes,
  # and their exact regret drives the multipliers.
  exact_regret:
    config:
      method: ermas_paper
      ermas: {use_me_trainers: false, regret: exact, alpha_lr: null, initial_lambda: 1}
      agent_policy: {model: {custom_model: ppo_table}, sharing: separate, lr: 0.2, entropy_coeff: 0.1, gamma: 0.9, lambda: 0.5}
      trainer: {short_episodes: true, num_workers: 1, num_envs_per_worker: 750}
    candidates:
      - ermas: {epsilon: {SWEEP: [200, 400, 800]}}

seeds: 8
regret_seeds: 4

budgets:
  quick:
    config: {general: {episodes: 718, ckpt_frequency_steps: 120000}}
    most_candidates: 2
    seeds: 3
    regret_seeds: 1
  standard: {}
  paper:
    config: {general: {episodes: 10000}}
    methods:
      adaptive_lambda: &published {config: {ermas: {inner_main_iterations: 2, alpha_lr: 0.001}}}
      fixed_lambda: *published
      meta_step: *published
      exact_regret: {config: {ermas: {inner_main_iterations: 2}}}
    seeds: 16
    regret_seeds: 16
    audit: {effort: thorough}
