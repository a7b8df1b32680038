"""One environment of any game, behind the interfaces of PettingZoo and RLlib."""
