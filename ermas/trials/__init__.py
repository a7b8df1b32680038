"""What `eval` and `audit` share: a frozen planner in the nominal game, and the agents it meets."""
