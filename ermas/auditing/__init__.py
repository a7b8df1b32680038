"""`ermas audit`: a planner's worst case against ε, exact where the game allows."""
