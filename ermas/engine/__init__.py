"""Multi-agent PPO for a batch of runs. Methods drive it through `interface.Engine`."""
