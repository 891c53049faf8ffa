"""The arrays that hold an online learner's state. Model files store them, so the layout is fixed.

With K outputs, a learner's `table` has K rows of weights, then K of lags if it averages, then the
column statistics if its step is automatic. `bias` has a row of intercepts and one of their lags.

An averaged model is sum(m_t w_t) / mass, where w_t is the weights after row t, m_t is what they
count for, and mass = sum(m_t). Lags make that cost only O(non-zeros) a row: whenever a weight
changes, the change times the mass so far is added to its lag. The average is then w - lag / mass.
"""

from __future__ import annotations

from fastdisc._kernels.jit import row_helper

# The entries of `totals`: the number of rows learnt from, their total weight and their non-zeros;
# the mass; the factor that multiplies all stored weights; and sum(m_t * that factor at row t).
ROWS, WEIGHT, NON_ZEROS, MASS, SCALE, SCALED_MASS = range(N_TOTALS := 6)

# A column's step, the share of its weight that the penalty removes at each update, and its centre;
# then the count of its non-zeros, and their sum and sum of squares about that centre.
STEP, DECAY, CENTRE, COUNT, SUM, SQUARES = range(N_STATISTICS := 6)

# Special values of `average`, which is otherwise the row at which an unweighted average begins.
NO_AVERAGE, RECENT_AVERAGE = 0, -1


@row_helper
def mass_of_row(t: float, average: int) -> float:
    """What the weights after the t-th row count for in the average."""
    if average == RECENT_AVERAGE:
        return t * t * t
    return 1.0 if 0 < average <= t else 0.0
