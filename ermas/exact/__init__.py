"""Exact regret, worst-case equilibria, lower bounds and no-regret sampling, on the CPU."""
