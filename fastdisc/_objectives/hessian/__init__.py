"""Passes that sum a Hessian, exactly or from a sample, and that check it later."""
