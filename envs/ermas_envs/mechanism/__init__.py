"""A mechanism: a few parameters, offered once to agents with private types."""
