"""Where an online learner keeps what. Model files hold these arrays, so the places are fixed.

With K outputs, a learner's `table` has K rows of weights, then K of lags if it averages, then the
column statistics if its step is automatic. `bias` has a row of intercepts and one of their lags.

A lag makes averaging cost O(non-zeros). Whenever a weight changes, the change times the mass
averaged so far is added to its lag; the average is then (mass * weight - lag) / mass.
"""

from __future__ import annotations

from fastdisc._kernels.jit import row_helper

# The entries of `totals`: the rows learnt from, with their weights and non-zeros; the mass of the
# average; the factor that all weights share; and the mass, each part times the factor of its day.
ROWS, WEIGHT, NON_ZEROS, MASS, SCALE, SCALED_MASS = range(N_TOTALS := 6)

# A column's step, the share of its weight that a touch removes, and its centre; then the count of
# its non-zeros, and their sum and squares about that centre.
STEP, DECAY, CENTRE, COUNT, SUM, SQUARES = range(N_STATISTICS := 6)

# In place of the row at which a plain average begins.
NO_AVERAGE, RECENT_AVERAGE = 0, -1


@row_helper
def mass_of_row(t: float, average: int) -> float:
    """What the weights after the t-th row count for in the average."""
    if average == RECENT_AVERAGE:
        return t * t * t
    return 1.0 if 0 < average <= t else 0.0
