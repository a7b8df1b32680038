"""How results are shown: as tables, as means with intervals, and as plots."""
