# ERMAS with the meta step on the bimatrix game.
method: ermas_paper
env:
  env_name: bimatrix
  env_width: 4
  max_time: 5000
  officer_weight: 3
ermas:
  epsilon: 5
general:
  episodes: 5000
