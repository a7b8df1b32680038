kind: comparison
title: "Figure 3: planners against unseen agents in the N-matrix game"

config:
  env: {env_name: nmatrix, env_width: 7, max_time: 500}
  # 2,880,000 steps, which is a whole number of outer iterations for every method.
  general: {episodes: 5748}
test_agents:
  general: {episodes: 1437}
  trainer: {evaluation_num_episodes: 32}

methods:
  ppo:
    main: true
  ermas_paper:
    main: true
    config:
      ermas: {use_ermas: true}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 10, 50, 100]}}
  ermas:
    main: true
    config:
      ermas: {use_ermas: true, teams: 4, team_restart_iterations: 3}
      agent_policy: {sharing: separate}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 10, 50, 100]}}
  randomisation:
    main: true
    config:
      # Restarts count outer iterations, and one of ERMAS's holds four of plain PPO's.
      ermas: {teams: 4, team_restart_iterations: 12}
      agent_policy: {sharing: separate}
    candidates:
      - env: {table_noise: {SWEEP: [0.25, 0.5, 1, 2]}}
  fixed_lambda:
    config:
      ermas: {use_ermas: true, use_me_trainers: false}
    candidates:
      - ermas: {initial_lambda: {SWEEP: [0.1, 0.5, 1, 4, 10]}}
  dr:
    candidates:
      - env: {dr: {SWEEP: [0.1, 0.5, 1]}}
  concav:
    candidates:
      - env: {concav: {SWEEP: [0.05, 0.1, 0.2, 1]}}
  action_perturb:
    candidates:
      - env: {action_perturb: {SWEEP: [0.01, 0.1, 1]}}
  oracle:
    oracle: true
    per_condition: true
    config:
      agent_policy: {sharing: separate}

validation:
  tables: [100]
  first_seed: 100
  seeds: 2
  conditions: {perturb: [0.5], concav: [0.1], action_perturb: [0.1]}
test:
  tables: [0, 1, 2]
  seeds: 8
  regret_seeds: 2
  conditions:
    perturb: [0.25, 0.5, 1]
    concav: [0.05, 0.1, 0.2]
    action_perturb: [0.01, 0.1, 0.4]
    dr: [0.1, 0.5, 1]
shared_agents: true
worst_cases:
  spite: [perturb]
  other conditions: [concav, action_perturb, dr]
audit:
  methods: [ppo, ermas_paper, ermas, randomisation]
  seeds: 2

budgets:
  quick:
    config: {general: {episodes: 479}}
    test_agents: {general: {episodes: 179}}
    most_candidates: 2
    validation: {seeds: 1, conditions: {action_perturb: []}}
    test:
      tables: [0, 1]
      seeds: 2
      regret_seeds: 1
      conditions: {perturb: [1], concav: [], action_perturb: [], dr: [0.5]}
    audit: {methods: [ppo, ermas], seeds: 1}
  standard: {}
  paper:
    config: {general: {episodes: 10000}}
    test_agents: {general: {episodes: 10000}}
    validation: {tables: [100, 101, 102], seeds: 4, conditions: {dr: [0.5]}}
    test: {seeds: 16, regret_seeds: 16}
    audit: {seeds: 16, effort: thorough}
