"""The estimators: check arguments, pick an objective and a solver, set attributes."""
