# The training settings of pandemic.py. The test's conditions are there.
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
  no_subsidy: {planners: [no_subsidy]}
  best_constant:
    planners: ["subsidy:6000", "subsidy:9000", "subsidy:12000", "subsidy:15000", "subsidy:20000"]
  ppo:
    candidates:
      - planner_policy: {entropy_coeff: &bonuses {SWEEP: [0.01, 0.05]}}
      - planner_policy: {entropy_coeff: *bonuses, lr_schedule: &falling [[0, 0.01], [2160000, 0]]}
  # Both meet one selfish team, and one that harms them within ε.
  ermas:
    config:
      method: ermas
      ermas: {teams: 2, epsilon_fractions: [1, 0], max_probes: 1}
    candidates: &within_epsilon
      - ermas: &epsilons {epsilon: {SWEEP: [2, 5]}}
      - {ermas: *epsilons, planner_policy: {lr_schedule: *falling}}
  ermas_paper:
    config:
      method: ermas_paper
      ermas: {teams: 2, epsilon_fractions: [1, 0]}
    candidates: *within_epsilon

validation: {first_seed: 100, seeds: 2}
test: {seeds: 8, regret_seeds: 8}
audit:
  methods: [best_constant, ppo, ermas, ermas_paper]
  seeds: 8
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
    config:
      env: {n_agents: 51}
      agent_policy: {model: {custom_model_config: {shared_n: [64, 64]}}}
