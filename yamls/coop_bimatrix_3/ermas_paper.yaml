# ERMAS on the N-matrix game as published: one team that shares a small network.
# Keys that are left out take the published values. resolved.yaml lists them all.
method: ermas_paper
env:
  env_name: nmatrix
  env_width: 7
  max_time: 500
ermas:
  epsilon: 10
