"""Games whose best planner is known, and how near each training method comes to it."""
