"""Gather-Trade-Build, the economy of the AI Economist, as a batched game."""
