"""The figure that compares tax policies in the economy."""
