"""The checks on what a model does for each term: its explanation, and its own penalty."""
