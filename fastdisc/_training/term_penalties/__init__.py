"""Learning a penalty for each group of columns from the rows themselves."""
