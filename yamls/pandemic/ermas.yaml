# ERMAS for 51 regions. The planner meets a selfish team, and one that harms it within ε.
# The game is a test problem, and no guide to policy.
method: ermas_paper
env:
  env_name: pandemic
general:
  episodes: 4000
  schedule_episodes: 4000
ermas:
  epsilon: 5
  teams: 2
  epsilon_fractions: [1, 0]
agent_policy:
  entropy_coeff_schedule: [[0, 0.1], [2160000, 0.01]]
  lr_schedule: [[0, 0.005], [2160000, 0.0005]]
planner_policy:
  lr_schedule: [[0, 0.01], [2160000, 0]]
trainer:
  evaluation_num_episodes: 2  # Each estimate of regret plays this many for every deviation.
  final_episodes: 16
test_agents:
  general: {episodes: 1000}
  trainer: {evaluation_num_episodes: 16, final_episodes: null}
