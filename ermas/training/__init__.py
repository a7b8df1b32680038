"""The ERMAS outer loop, and running it with logs and checkpoints."""
