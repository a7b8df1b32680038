kind: comparison
title: 'Figure 3: planners against unseen agents in the N-matrix game'
caveats:
- The methods were not tuned equally. The settings of ermas came from about 130 trials on the validation tables, and those of ermas_exact from its own. Each baseline chooses among four to six candidates, which include short episodes and the learner that was tuned for ermas. ppo_paper and ermas_paper have the published settings.
config:
  env:
    env_name: nmatrix
    env_width: 7
    max_time: 500
  general:
    episodes: 38323
    schedule_episodes: 38323
  agent_policy:
    model:
      custom_model: ppo_table
    sharing: separate
    lr: 0.1
    gamma: 0.95
    lambda: 0.8
  planner_policy:
    model:
      custom_model: ppo_table
    lr_schedule:
    - - 0
      - 0.04
    - - 19200000
      - 0
    gamma: 0.9
    lambda: 0.9
methods:
  ppo:
    config: {}
    candidates:
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.1
          - 0.3
    - planner_policy:
        entropy_coeff:
          SWEEP:
          - 0.1
          - 0.3
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
    main: true
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  ermas:
    config:
      agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        use_ermas: true
        epsilon: 200%
        teams: 8
        epsilon_fractions:
        - 1
        - 0
        - 1
        - 1
        - 0.3
        - 0
        - 1
        - 1
        robustness: 0.7
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
        inner_me_iterations: 2
    candidates:
    - {}
    main: true
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  ermas_exact:
    config:
      ermas:
        use_ermas: true
        gradients: exact
        episodes_per_sweep: 64
        epsilon: 25
        robustness: 0.95
        teams: 4
    candidates:
    - {}
    main: true
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  randomisation:
    config:
      ermas:
        teams: 8
        team_restart_iterations: 12
    candidates:
    - env:
        table_noise:
          SWEEP:
          - 0.5
          - 2
      planner_policy:
        entropy_coeff: 0.3
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        table_noise:
          SWEEP:
          - 0.5
          - 2
    main: true
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  ppo_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
        lr: 0.003
        gamma: 0.998
        lambda: 0.98
      planner_policy:
        model:
          custom_model: ppo_fc
        lr_schedule: null
        gamma: 0.998
        lambda: 0.98
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  ermas_paper:
    config:
      agent_policy:
        model:
          custom_model: ppo_fc
        sharing: shared
        lr: 0.003
        gamma: 0.998
        lambda: 0.98
      planner_policy:
        model:
          custom_model: ppo_fc
        lr_schedule: null
        gamma: 0.998
        lambda: 0.98
      ermas:
        use_ermas: true
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  fixed_lambda:
    config:
      ermas:
        use_ermas: true
        use_me_trainers: false
    candidates:
    - ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        initial_lambda:
          SWEEP:
          - 0.1
          - 1
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  dr:
    config: {}
    candidates:
    - env:
        dr:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        dr:
          SWEEP:
          - 0.1
          - 1
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  concav:
    config: {}
    candidates:
    - env:
        concav:
          SWEEP:
          - 0.05
          - 0.2
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        concav:
          SWEEP:
          - 0.05
          - 0.2
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  action_perturb:
    config: {}
    candidates:
    - env:
        action_perturb:
          SWEEP:
          - 0.1
          - 1
    - agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      env:
        action_perturb:
          SWEEP:
          - 0.1
          - 1
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: null
  ermas_0:
    config:
      agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        use_ermas: true
        epsilon: 200%
        teams: 8
        epsilon_fractions:
        - 1
        - 0
        - 1
        - 1
        - 0.3
        - 0
        - 1
        - 1
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
        inner_me_iterations: 2
        robustness: 0
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: ermas
  ermas_0.2:
    config:
      agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        use_ermas: true
        epsilon: 200%
        teams: 8
        epsilon_fractions:
        - 1
        - 0
        - 1
        - 1
        - 0.3
        - 0
        - 1
        - 1
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
        inner_me_iterations: 2
        robustness: 0.2
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: ermas
  ermas_1:
    config:
      agent_policy:
        lr: 0.5
        entropy_coeff: 0.34
        gamma: 0.84
        lambda: 0.33
      planner_policy:
        lr_schedule:
        - - 0
          - 0.015
        - - 19200000
          - 0
        entropy_coeff: 0.2
        gamma: 0.85
        lambda: 0.8
      trainer:
        short_episodes: true
        num_workers: 1
        num_envs_per_worker: 500
        train_batch_size: 10000
        sgd_minibatch_size: 10000
      ermas:
        use_ermas: true
        epsilon: 200%
        teams: 8
        epsilon_fractions:
        - 1
        - 0
        - 1
        - 1
        - 0.3
        - 0
        - 1
        - 1
        initial_lambda: 0
        alpha_lr: null
        team_restart_iterations: 1
        inner_main_iterations: 12
        inner_me_iterations: 2
        robustness: 1
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: ermas
  ermas_exact_0:
    config:
      ermas:
        use_ermas: true
        gradients: exact
        episodes_per_sweep: 64
        epsilon: 25
        teams: 4
        robustness: 0
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: ermas_exact
  ermas_exact_0.3:
    config:
      ermas:
        use_ermas: true
        gradients: exact
        episodes_per_sweep: 64
        epsilon: 25
        teams: 4
        robustness: 0.3
    candidates:
    - {}
    main: false
    oracle: false
    per_condition: false
    oracle_for: null
    frontier_of: ermas_exact
  oracle:
    config: {}
    candidates:
    - {}
    main: false
    oracle: true
    per_condition: true
    oracle_for: null
    frontier_of: null
only:
- ppo
- ermas
- ermas_exact
- randomisation
- ppo_paper
- ermas_paper
- fixed_lambda
- dr
- concav
- action_perturb
- ermas_0
- ermas_0.2
- ermas_1
- ermas_exact_0
- ermas_exact_0.3
most_candidates: null
test_agents:
  general:
    episodes: 1976
  agent_policy:
    lr: 0.05
  trainer:
    evaluation_num_episodes: 32
validation:
  seeds: 1
  first_seed: 100
  regret_seeds: 0
  conditions:
    perturb:
    - 1.0
    action_perturb:
    - 0.4
  tables:
  - 100
  - 101
  - 102
test:
  seeds: 8
  first_seed: 0
  regret_seeds: 1
  conditions:
    perturb:
    - 0.25
    - 0.5
    - 1.0
    concav:
    - 0.05
    - 0.1
    - 0.2
    action_perturb:
    - 0.01
    - 0.1
    - 0.4
    dr:
    - 0.1
    - 0.5
    - 1.0
    quantal_response:
    - 0.2
    - 1.0
    loss_aversion:
    - 1.25
  tables:
  - 0
  - 1
  - 2
shared_agents: false
worst_cases:
  spite:
  - perturb
  other conditions:
  - concav
  - action_perturb
  - dr
  - quantal_response
  - loss_aversion
frontier: true
audit:
  shares:
  - 0.0
  - 0.05
  - 0.2
  effort: quick
  adversaries: {}
  probe_iterations: null
  check_episodes: null
  methods:
  - ppo
  - ermas_paper
  - ermas
  - ermas_exact
  seeds: 2
budgets:
  standard: {}
