"""Markov games with tables: exact regret, and witnesses and bounds by backward induction."""
