"""The pairwise ranker."""
