# The training settings of fig3.py. The test's conditions are there.
config:
  env: {env_name: nmatrix, env_width: 7, max_time: 500}
  # 19,200,000 steps, which is a whole number of outer iterations for every method.
  general: {episodes: 38323, schedule_episodes: 38323}
  # Unless a method says otherwise, everyone has a table of logits.
  agent_policy: {model: {custom_model: ppo_table}, sharing: separate}
  planner_policy: {model: {custom_model: ppo_table}}
test_agents:
  general: {episodes: 1976}
  agent_policy: {lr: 0.05, gamma: 0.95, lambda: 0.8}
  trainer: {evaluation_num_episodes: 32}

methods:
  # Each baseline tries two learners. The second was tuned for teams, and is close to that of ermas.
  ppo:
    main: true
    config: &plain
      agent_policy: {lr: 0.1, gamma: 0.95, lambda: 0.8}
      planner_policy: {lr_schedule: [[0, 0.04], [19200000, 0]], entropy_coeff: 0.3, gamma: 0.9, lambda: 0.9}
    candidates:
      - planner_policy: {entropy_coeff: {SWEEP: [0.2, 0.6]}}
      - agent_policy: &fast {lr: 0.5, entropy_coeff: 0.34, gamma: 0.84, lambda: 0.33}
        planner_policy:
          &slow {lr_schedule: [[0, 0.015], [19200000, 0]], entropy_coeff: {SWEEP: [0.2, 0.6]}, gamma: 0.85, lambda: 0.8}
        trainer: &short
          short_episodes: true
          num_workers: 1
          num_envs_per_worker: 500
          train_batch_size: 10000
          sgd_minibatch_size: 10000
  ermas:  # The first candidate is the default run.
    main: true
    config:
      method: ermas
      ermas: {epsilon_fractions: [1, 1, 1, 0]}
    candidates:
      - ermas: {epsilon: {SWEEP: [20%, 100%]}, robustness: {SWEEP: [0.8, 0.5]}}
  ermas_teams:  # The published method with teams. The first candidate is the preset of that name.
    main: true
    config:
      <<: &tuned {agent_policy: *fast, planner_policy: {<<: *slow, entropy_coeff: 0.2}, trainer: *short}
      method: ermas_paper
      ermas:
        teams: 8
        epsilon_fractions: [1, 0, 1, 1, 0.3, 0, 1, 1]
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
        inner_me_iterations: 2
    candidates:
      - ermas: {epsilon: {SWEEP: [200%, 20%]}, robustness: {SWEEP: [0.7, 0.4]}}
  ermas_exact:  # The preset coop_bimatrix_3/ermas_exact
    main: true
    config:
      method: exact
      ermas: {episodes_per_sweep: 64, epsilon: 25, robustness: 0.95, teams: 4}
  randomisation:
    main: true
    config:
      <<: *plain
      # Restarts count outer iterations, and one of ERMAS's holds twelve of plain PPO's.
      ermas: {teams: 8, team_restart_iterations: 12}
    candidates:
      - env: &noise {table_noise: {SWEEP: [0.5, 2]}}
      - {env: *noise, <<: *tuned}
  uniform: {main: true, planners: [uniform]}
  ppo_paper:
    config: &published
      agent_policy: {model: {custom_model: ppo_fc}, sharing: shared}
      planner_policy: {model: {custom_model: ppo_fc}}
  ermas_paper:
    config: {<<: *published, method: ermas_paper}
  fixed_lambda:
    config: {<<: *plain, method: ermas_paper, ermas: {use_me_trainers: false}}
    candidates:
      - ermas: &lambdas {initial_lambda: {SWEEP: [0.1, 1]}}
      - {ermas: *lambdas, <<: *tuned}
  dr:
    config: *plain
    candidates:
      - env: &dr {dr: {SWEEP: [0.1, 1]}}
      - {env: *dr, <<: *tuned}
  concav:
    config: *plain
    candidates:
      - env: &concav {concav: {SWEEP: [0.05, 0.2]}}
      - {env: *concav, <<: *tuned}
  action_perturb:
    config: *plain
    candidates:
      - env: &slips {action_perturb: {SWEEP: [0.1, 1]}}
      - {env: *slips, <<: *tuned}

frontier: {ermas: [0, 1], ermas_exact: [0]}
validation: {tables: [100, 101, 102], first_seed: 100, seeds: 1}
test: {tables: [0, 1, 2], seeds: 8, regret_seeds: 1}
audit:
  methods: [ppo, ermas_paper, ermas, ermas_exact]
  seeds: 2

budgets:
  quick:
    config: {general: {episodes: 1916}}
    only: [ppo, ermas, ermas_exact, randomisation]
    frontier: {ermas: [0], ermas_exact: [0]}
    test_agents: {general: {episodes: 179}}
    most_candidates: 2
    validation: {tables: [100]}
    test: {tables: [0], seeds: 2, regret_seeds: 0}
    audit: {methods: [ppo, ermas], seeds: 1}
  standard: {}
  paper:
    oracles: true
    shared_agents: true
    test_agents: {general: {episodes: 10000}}
    validation: {seeds: 4, conditions: {concav: [0.1], dr: [0.5]}}
    test: {seeds: 16, regret_seeds: 16}
    audit: {seeds: 16, effort: thorough}
