"""Networks whose weights carry a leading policy axis."""
