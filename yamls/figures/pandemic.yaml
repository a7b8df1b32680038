kind: comparison
title: "Subsidies against unseen regions in the pandemic game"
caveats:
  - >-
    The pandemic game is a textbook model that is fitted to no data. It is a test problem, and no
    guide to policy.
  - >-
    To save time, the nation has 12 regions and their network two layers of 32. The game's defaults
    are 51 regions and two layers of 64.
  - >-
    The regions' learner was tuned on seed 100, mostly against constant subsidies. ppo and ermas
    each have one setting, and only the constant subsidy is chosen by validation. Nothing learns in
    the training runs of no_subsidy and best_constant.
  - >-
    Regret is measured for 3 of the regions, and is a lower bound.

config:
  env: {env_name: pandemic, n_agents: 12}
  general: {episodes: 4000, schedule_episodes: 4000}
  agent_policy:
    model: {custom_model: ppo_fc, custom_model_config: {shared_n: [32, 32]}}
    entropy_coeff_schedule: [[0, 0.1], [2160000, 0.01]]
    lr_schedule: [[0, 0.005], [2160000, 0.0005]]
  trainer: {evaluation_num_episodes: 2, final_episodes: 16}
test_agents:
  general: {episodes: 1000}
  ermas: {max_checked_agents: 3}
  trainer: {evaluation_num_episodes: 16}

methods:
  no_subsidy:
    config:
      env: {fixed_annual_subsidy_per_person: 0}
      <<: &nothing_learns
        general: {train_agents: false, train_planner: false}
        agent_policy: {model: {custom_model: random}}
        trainer: {train_batch_size: 43200}
  best_constant:
    config: *nothing_learns
    candidates:
      - env: {fixed_annual_subsidy_per_person: {SWEEP: [6000, 9000, 12000, 15000, 20000]}}
  ppo: {}
  ermas:
    config:
      method: ermas_paper
      ermas: {epsilon: 5, teams: 2, epsilon_fractions: [1, 0]}

validation:
  first_seed: 100
  seeds: 2
  conditions: {health_priority_scaling_agents: [0.2]}
test:
  seeds: 8
  regret_seeds: 8
  conditions: {health_priority_scaling_agents: [0.15, 0.45]}
worst_cases:
  weight on health: [health_priority_scaling_agents]
audit:
  methods: [no_subsidy, best_constant, ppo, ermas]
  seeds: 2
  shares: [0.005, 0.01, 0.02]

budgets:
  quick:
    config: {general: {episodes: 160}}
    test_agents: {general: {episodes: 40}}
    most_candidates: 2
    validation: {seeds: 1}
    test: {seeds: 2, regret_seeds: 1}
    audit: {methods: [ermas], seeds: 1, probe_iterations: 2, adversaries: {general: {episodes: 16}}}
  standard: {}
  paper:
    caveats:
      - >-
        The pandemic game is a textbook model that is fitted to no data. It is a test problem, and
        no guide to policy.
      - Regret is measured for 3 of the regions, and is a lower bound.
    config:
      env: {n_agents: 51}
      agent_policy: {model: {custom_model_config: {shared_n: [64, 64]}}}
    audit: {seeds: 8}
