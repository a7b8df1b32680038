"""Batched games with a planner, and adapters for other trainers."""
