"""A planner's worst case as one proven number, for training and for the audit."""
