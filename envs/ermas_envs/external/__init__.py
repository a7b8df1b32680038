"""Users' own games: whatever a factory returns, played as one of our batched games."""
