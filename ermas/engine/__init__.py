"""Member-axis PPO: one rollout and one update advance every member at once."""
