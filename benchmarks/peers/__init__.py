"""Other PPO implementations on the same work, to measure against."""
