"""Users' own normal-form games, from Gambit `.nfg` files and NumPy payoff arrays."""
