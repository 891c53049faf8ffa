"""Ways to a first point."""
