"""The search for the parameters with the best worst case. It proves nothing about others."""
