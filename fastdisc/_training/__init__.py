"""The fit procedures: starting points, preconditioners and stopping rules."""
