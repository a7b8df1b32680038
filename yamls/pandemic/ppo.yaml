# Plain PPO for 51 regions and their planner. The game is a test problem, and no guide to policy.
env:
  env_name: pandemic
general:
  episodes: 2000
  schedule_episodes: 2000
agent_policy:
  # Regions that do not explore at first keep one level of stringency through the whole episode.
  entropy_coeff_schedule: [[0, 0.1], [1080000, 0.01]]
  lr_schedule: [[0, 0.005], [1080000, 0.0005]]
planner_policy:
  # Otherwise it goes on changing after the regions have stopped adapting to it.
  lr_schedule: [[0, 0.01], [1080000, 0]]
test_agents:
  general: {episodes: 1000}
