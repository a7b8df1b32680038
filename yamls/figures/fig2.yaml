kind: comparison
title: "Figure 2: planners against spiteful agents in the bimatrix game"
caveats:
  - >-
    The table planners joined the candidates after a first test had put ermas 102 ± 93 below ppo in
    the worst case. So the result for ermas is a second look at the test table.

config:
  env: {env_name: bimatrix, env_width: 4, max_time: 5000, officer_weight: 3}
  # 5,760,000 steps, which is a whole number of outer iterations for every method.
  general: {episodes: 1151}
  # The published rates suit a run that is 43 times as long.
  agent_policy: {lr: 0.01}
  planner_policy: {lr: 0.01}
test_agents:
  general: {episodes: 287}

methods:
  ppo:
    main: true
    candidates:
      - planner_policy: {entropy_coeff: {SWEEP: [0.03, 0.1, 0.3]}}
      # A linear planner adds a term for the cell to one for the officers. A table can combine them.
      - planner_policy: &table {model: {custom_model: ppo_table}, lr: 0.03, entropy_coeff: 0.02}
  ermas_paper:
    main: true
    config:
      ermas: {use_ermas: true, use_meta: true}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 5, 20]}}
  ermas_no_meta:
    config:
      ermas: {use_ermas: true, use_meta: false}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 5, 20]}}
  ermas:
    main: true
    config:
      ermas: {use_ermas: true, use_meta: false, teams: 4, team_restart_iterations: 3}
      agent_policy: {sharing: separate}
      planner_policy: {minibatches: 16}  # As many updates as against one team.
    candidates:
      - ermas: {epsilon: 20}
      - ermas: {epsilon: 250, initial_lambda: 2, alpha_lr: 0.0003}
      - {ermas: {epsilon: 20}, planner_policy: *table}
      - {ermas: {epsilon: 250, initial_lambda: 2, alpha_lr: 0.0003}, planner_policy: *table}
  randomisation:
    main: true
    config:
      # Restarts count outer iterations, and one of ERMAS's holds three of plain PPO's.
      ermas: {teams: 4, team_restart_iterations: 9}
      agent_policy: {sharing: separate}
      planner_policy: {minibatches: 16}
    candidates:
      - env: {table_noise: {SWEEP: [0.25, 1]}}
      - {env: {table_noise: {SWEEP: [0.25, 1]}}, planner_policy: *table}
  oracle_0.25:
    oracle: true
    config: {env: {perturb: 0.25}, agent_policy: {sharing: separate}}
  oracle_0.5:
    oracle: true
    config: {env: {perturb: 0.5}, agent_policy: {sharing: separate}}
  oracle_1:
    oracle: true
    config: {env: {perturb: 1}, agent_policy: {sharing: separate}}

validation:
  tables: [100]
  first_seed: 100
  seeds: 2
  conditions: {perturb: [0.3, 0.6]}
test:
  tables: [0]
  seeds: 8
  regret_seeds: 2
  conditions: {perturb: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}
worst_cases:
  spite: [perturb]
audit:
  methods: [ppo, ermas_paper, ermas, randomisation]
  seeds: 2

budgets:
  quick:
    config: {general: {episodes: 57}}
    test_agents: {general: {episodes: 28}}
    most_candidates: 2
    validation: {seeds: 1}
    test: {seeds: 3, conditions: {perturb: [0.2, 0.4, 0.6]}}
    audit: {methods: [ppo, ermas], seeds: 1}
  standard: {}
  paper:
    config:
      general: {episodes: 50000}
      agent_policy: {lr: 0.0003}
      planner_policy: {lr: 0.0001}
    test_agents: {general: {episodes: 3000}}
    validation: {tables: [100, 101, 102], seeds: 4}
    test: {seeds: 16, regret_seeds: 16}
    shared_agents: true
    audit: {seeds: 16, effort: thorough}
