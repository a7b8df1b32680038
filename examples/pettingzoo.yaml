# Rock paper scissors, as it ships with PettingZoo. It needs: pip install pygame-ce
method: ermas
env:
  factory: pettingzoo.classic.rps.rps:parallel_env
  kwargs: {max_cycles: 10, screen_height: 14}  # Each reset allocates a screen.
  planner: player_1
general:
  episodes: 6000  # A short trial. Leave this out to train in earnest.
