# ERMAS on the N-matrix game: three agents and a planner on a 7×7×7×7 grid.
# Keys that are left out take the published values. resolved.yaml lists them all.
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
ermas:
  use_ermas: true
  epsilon: 10
general:
  episodes: 10000
