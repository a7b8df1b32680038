# ERMAS on the N-matrix game as published: one team that shares a small network.
# Keys that are left out take the published values. resolved.yaml lists them all.
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
ermas:
  use_ermas: true
  epsilon: 10
