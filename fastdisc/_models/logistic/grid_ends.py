"""The warning that the best C may lie beyond the grid."""

from __future__ import annotations

import math
import warnings

import numpy as np

# A last gain below this share of the scores' range means that they have levelled off.
_LEAST_GAIN = 1e-4
# Scores this close, relative to their size, differ by rounding alone.
_ROUNDING = 1e-12


def warn_at_an_end(C: float, Cs: np.ndarray, scores: np.ndarray, coef: np.ndarray) -> None:
    """`C` and `coef` are the chosen model's, and `scores` has the mean score of each of `Cs`."""
    is_scored = np.isfinite(scores)
    Cs, places = np.unique(Cs[is_scored], return_index=True)
    scores = scores[is_scored][places]
    if len(Cs) < 3:  # every value is an end
        return
    # Nothing lies beyond no penalty, or beyond one that has removed every weight.
    if math.isclose(C, Cs[-1]) and math.isfinite(C):
        end, beyond, gain = "largest", "larger", scores[-1] - scores[-2]
    elif math.isclose(C, Cs[0]) and coef.any():
        end, beyond, gain = "smallest", "smaller", scores[0] - scores[1]
    else:
        return
    if gain > max(_LEAST_GAIN * np.ptp(scores), _ROUNDING * np.abs(scores).max()):
        warnings.warn(
            f"The best C, {C:.4g}, is the {end} of Cs, and the score is still rising there. Add "
            f"{beyond} values to Cs, or rescale the columns.",
            stacklevel=4,
        )
