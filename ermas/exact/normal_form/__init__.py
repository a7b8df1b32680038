"""Normal-form games: their program, the no-regret samplers, and the best planner."""
