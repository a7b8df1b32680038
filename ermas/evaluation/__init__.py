"""Judge frozen planners by agents that they have never met."""
