"""Groups of columns: their part in a score, and their learnt penalties."""
