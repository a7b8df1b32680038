# Plain PPO on the N-matrix game: the planner trains against rational agents.
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
