"""A textbook epidemic in many regions, with a planner who pays them to close."""
