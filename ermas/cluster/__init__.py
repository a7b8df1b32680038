"""`--ray`: training batches of runs on the workers of a Ray cluster."""
