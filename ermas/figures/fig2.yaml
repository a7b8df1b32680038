# The training settings of fig2.py. The test's conditions are there.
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
      - planner_policy: {entropy_coeff: {SWEEP: [0.03, 0.3]}}
      # A linear planner adds a term for the cell to one for the officers. A table can combine them.
      - planner_policy: &table {model: {custom_model: ppo_table}, lr: 0.03, entropy_coeff: 0.02}
      - planner_policy: {<<: *table, entropy_coeff: 0.2}
  ermas:
    main: true
    config:
      method: ermas
      ermas: {epsilon_fractions: [1, 1, 1, 0]}
      # The rates and entropy bonuses of ermas_teams. The defaults suit the larger N-matrix game.
      agent_policy: {lr: 0.1, entropy_coeff: 0.025}
      planner_policy: *table
      trainer: {num_envs_per_worker: 60, train_batch_size: 3000}
    candidates: &with_teams
      - ermas: {epsilon: {SWEEP: [5%, 100%]}, robustness: {SWEEP: [0.3, 0.7]}}
  ermas_paper:
    main: true
    config: {method: ermas_paper, ermas: {use_meta: true}}
    candidates: &published
      - ermas: {epsilon: {SWEEP: [-10, 5, 20]}}
      - {ermas: {epsilon: 5}, planner_policy: *table}
  ermas_no_meta:
    config: {method: ermas_paper, ermas: {use_meta: false}}
    candidates: *published
  ermas_teams:  # The published method, with teams
    main: true
    config:
      method: ermas_paper
      ermas:
        use_meta: false
        teams: 8
        epsilon_fractions: [1, 0, 1, 1, 0.3, 0, 1, 1]
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
      agent_policy: {model: {custom_model: ppo_table}, sharing: separate, lr: 0.1}
      planner_policy: *table
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 60
        train_batch_size: 3000
        sgd_minibatch_size: 3000
        evaluation_num_episodes: 2
    candidates: *with_teams
  ermas_exact:  # The preset bimatrix/ermas_exact, with fewer sweeps
    main: true
    config:
      method: exact
      ermas: {episodes_per_sweep: 1, epsilon: 5, robustness: 0.95, teams: 4}
      agent_policy: {model: {custom_model: ppo_table}, sharing: separate}
      planner_policy: {model: {custom_model: ppo_table}}
  randomisation:
    main: true
    config:
      ermas: {teams: 4, team_restart_iterations: 9}
      agent_policy: {sharing: separate}
      planner_policy: {minibatches: 16}  # As many updates as against one team.
    candidates:
      - env: {table_noise: {SWEEP: [0.25, 1]}}
      - {env: {table_noise: {SWEEP: [0.25, 1]}}, planner_policy: *table}
  uniform: {main: true, planners: [uniform]}
  oracle_0.25:
    oracle: true
    config: {env: {perturb: 0.25}, agent_policy: {sharing: separate}}
  oracle_0.5:
    oracle: true
    config: {env: {perturb: 0.5}, agent_policy: {sharing: separate}}
  oracle_1:
    oracle: true
    config: {env: {perturb: 1}, agent_policy: {sharing: separate}}

frontier: {ermas: [1]}
validation: {tables: [100], first_seed: 100, seeds: 2}
test: {tables: [0], seeds: 8, regret_seeds: 2}
audit:
  methods: [ppo, ermas_paper, ermas, ermas_exact]
  seeds: 2

budgets:
  quick:
    config: {general: {episodes: 57}}
    test_agents: {general: {episodes: 28}}
    most_candidates: 2
    validation: {seeds: 1}
    test: {seeds: 2, regret_seeds: 1}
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
