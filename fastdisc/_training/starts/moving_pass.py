"""A first pass that improves a sample's solution while it reads.

Newton's step with a sample's Hessian P misses the minimum x* by about inv(P) (H - P) (x - x*), so
its error grows with the distance from which it is taken. This pass reads the rows in a few parts,
each at the best point known by then. A part with the share s of the rows and the gradient g at x
adds the quadratic g'd + s d'P d / 2 to a model of the objective, whose minimum is the result. That
is one cycle of incremental Newton, and leaves about a thirtieth of the gap that a plain step does.
"""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._training import routes
from fastdisc._training.precondition.base import Preconditioner
from fastdisc._training.starts.base import Guess, Request
from fastdisc.optimize._line_search import Point

_PARTS = 4
# A part's step may be this many times what chance explains, by its squared length. Beyond that the
# parts are unlike, as in sorted data, or the sample has missed something, and the pass
# gives up. The first part's limit is the strict one, as the others then complete an ordinary pass.
_MOST_SURPRISE_AT_FIRST, _MOST_SURPRISE = 2.5, 10
# The error follows the mean of the points read at, so later parts are read past the best point to
# bring that mean back. A full correction would take them too far from the minimum themselves.
_CORRECTED_SHARE = 0.5


def refined(request: Request, x: np.ndarray, hessian: Preconditioner, sample: Objective) -> Guess:
    """A step on all the rows from x, the solution of `sample`; or x, where that would not pay."""
    objective, unmoved = request.objective, Guess(x, hessian=hessian)
    is_large = objective.n_operations >= routes.MOVING_PASS_LEAST_OPERATIONS
    may_step = objective.penalty.bounds is None and request.settings.max_iter > 0
    if not (is_large and may_step and (parts := objective.in_parts(_PARTS))):
        return unmoved

    sample_share = sample.rows.n_rows / objective.rows.n_rows
    noise = x.size * objective.baseline.noise
    # Sums over the parts so far. Points are measured from x, and weighted by the parts' shares.
    seen = total = 0.0
    move, moves, steps = (np.zeros(x.shape) for _ in range(3))
    for share, value_and_gradient in parts:
        if seen:
            # The sample's solution stands in for the part of it that is yet to be read.
            best = (moves - steps) / (seen + sample_share * (1 - seen))
            move = best + _CORRECTED_SHARE * (seen * best - moves) / (1 - seen)
        value, gradient = value_and_gradient(x + move)
        step, by_chance = hessian.solve(gradient), noise * (share + share**2 / sample_share)
        surprise = np.vdot(gradient, step) / by_chance
        if not surprise <= (_MOST_SURPRISE if seen else _MOST_SURPRISE_AT_FIRST):
            if seen:
                return unmoved
            values, gradients = zip(
                *(part.value_and_gradient(x) for part in parts[1:]), strict=True
            )
            return unmoved._replace(point=Point(x, sum(values, value), sum(gradients, gradient)))
        seen, total = seen + share, total + value
        moves, steps = moves + share * move, steps + step

    point = objective.at(x + moves - steps)
    if not (point.is_finite and point.value <= total + noise / sample_share):
        return unmoved
    request.progress.record(point.value)
    return Guess(point.x, n_steps=1, hessian=hessian, point=point)
