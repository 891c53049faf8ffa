"""The logistic losses of many labels at once, from scores in float32 or float64."""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import inlined_helper, kernel
from fastdisc._kernels.simd.elementary import exp_in_kind, log1p_unit


@inlined_helper
def _terms(error: float, zero: float, one: float) -> tuple[float, float, float]:
    """log(1 + exp(error)) and its first two derivatives. The constants set the precision."""
    tail = exp_in_kind(-abs(error), zero, zero)
    larger, is_wrong = one / (one + tail), error > zero
    loss = log1p_unit(np.float64(tail)) + (error if is_wrong else zero)
    return loss, larger if is_wrong else tail * larger, tail * larger * larger


@kernel
def logistic_by_label(
    scores: np.ndarray,
    intercept: np.ndarray,
    is_set: np.ndarray,
    weight: np.ndarray,
    factors: np.ndarray,
    curvatures: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Overwrites the scores with the loss's derivatives, and `curvatures` with its second ones.

    Those two and `is_set` are (labels, rows). A label's two `factors` multiply the weights of its
    unset and set rows. Its three `sums` gain the loss, and the totals of the two derivatives.
    """
    zero, one = scores.dtype.type(0), scores.dtype.type(1)
    for k in range(len(scores)):
        own, flags, second, constant = scores[k], is_set[k], curvatures[k], intercept[k]
        of_unset, of_set = factors[k, 0], factors[k, 1]
        total, slope, curvature = 0.0, zero, zero
        for i in range(len(own)):
            sign, share = (-one, of_set) if flags[i] else (one, of_unset)
            share *= weight[i]
            loss, first, bend = _terms(sign * (own[i] + constant), zero, one)
            own[i], second[i] = sign * share * first, share * bend
            total += share * loss
            slope += sign * share * first
            curvature += share * bend
        sums[k, 0] += total
        sums[k, 1] += slope
        sums[k, 2] += curvature
