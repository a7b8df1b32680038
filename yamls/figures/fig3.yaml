kind: comparison
title: "Figure 3: planners against unseen agents in the N-matrix game"
caveats:
  - >-
    The methods were not tuned equally. Every method with a setting to choose has three or four
    candidates. But the learner that they share, and the candidates of ermas, came from about twenty
    further trials on the validation tables, most of them of ERMAS.

config:
  env: {env_name: nmatrix, env_width: 7, max_time: 500}
  # 9,600,000 steps, which is a whole number of outer iterations for every method.
  general: {episodes: 19161, schedule_episodes: 19161}
  # Unless a method says otherwise, everyone has a table of logits.
  agent_policy: {model: {custom_model: ppo_table}, sharing: separate, lr: 0.1, gamma: 0.95, lambda: 0.8}
  planner_policy:
    model: {custom_model: ppo_table}
    lr_schedule: [[0, 0.04], [9600000, 0]]
    gamma: 0.9
    lambda: 0.9
test_agents:
  general: {episodes: 1976}
  agent_policy: {lr: 0.05}
  trainer: {evaluation_num_episodes: 32}

methods:
  ppo:
    main: true
    candidates:
      - planner_policy: {entropy_coeff: {SWEEP: [0.03, 0.1, 0.3, 0.6]}}
  ppo_paper:
    config: &published
      agent_policy: {model: {custom_model: ppo_fc}, sharing: shared, lr: 0.003, gamma: 0.998, lambda: 0.98}
      planner_policy: {model: {custom_model: ppo_fc}, lr_schedule: null, gamma: 0.998, lambda: 0.98}
  ermas_paper:
    main: true
    config:
      <<: *published
      ermas: {use_ermas: true}
    candidates:
      - ermas: {epsilon: {SWEEP: [-10, 10, 50, 100]}}
  ermas:
    main: true
    config:
      ermas: {use_ermas: true, teams: 4, team_restart_iterations: 3, inner_me_iterations: 2, alpha_lr: 0.005}
    candidates:
      - ermas: {epsilon: 100, initial_lambda: 3}
        planner_policy: {entropy_coeff: {SWEEP: [0.1, 0.3]}}
      - ermas: {epsilon: 100, initial_lambda: 1}
        planner_policy: {entropy_coeff: {SWEEP: [0.1, 0.3]}}
  randomisation:
    main: true
    config:
      # Restarts count outer iterations, and one of ERMAS's holds four of plain PPO's.
      ermas: {teams: 4, team_restart_iterations: 12}
    candidates:
      - env: {table_noise: {SWEEP: [0.5, 2]}}
        planner_policy: {entropy_coeff: {SWEEP: [0.1, 0.3]}}
  fixed_lambda:
    config:
      ermas: {use_ermas: true, use_me_trainers: false}
    candidates:
      - ermas: {initial_lambda: {SWEEP: [0.1, 1, 4, 10]}}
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

validation:
  tables: [100, 101, 102]
  first_seed: 100
  seeds: 1
  conditions: {perturb: [1], action_perturb: [0.4]}
test:
  tables: [0, 1, 2]
  seeds: 8
  regret_seeds: 1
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
  methods: [ppo, ermas_paper, ermas]
  seeds: 3

budgets:
  quick:
    config: {general: {episodes: 479}}
    test_agents: {general: {episodes: 179}}
    most_candidates: 2
    validation: {tables: [100], conditions: {action_perturb: []}}
    test:
      tables: [0, 1]
      seeds: 2
      regret_seeds: 0
      conditions: {perturb: [1], concav: [], action_perturb: [], dr: [0.5]}
    audit: {methods: [ppo, ermas], seeds: 1}
  standard: {}
  paper:
    config: {general: {episodes: 10000}}
    test_agents: {general: {episodes: 10000}}
    validation: {seeds: 4, conditions: {concav: [0.1], dr: [0.5]}}
    test: {seeds: 16, regret_seeds: 16}
    audit: {seeds: 16, effort: thorough}
