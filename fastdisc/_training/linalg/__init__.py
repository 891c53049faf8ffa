"""Linear algebra that several fit procedures share."""
