"""Ways to measure regret, behind the one interface of `measure.py`."""
