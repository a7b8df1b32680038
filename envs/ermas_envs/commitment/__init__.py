"""Any game, with a planner that commits to one action for a whole episode.

A planner that acts at the same time as the agents, or unseen, learns its best reply to what they do
now, and never what they would do in response. It does learn that if it acts once, in their sight,
and is credited with the episode's return (Gerstgrasser and Parkes, arXiv 2210.11942).
"""
