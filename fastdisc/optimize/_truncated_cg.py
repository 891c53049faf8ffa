"""The inner solve of Newton's method: H step = -gradient, from products with the Hessian H alone.

A rough step is enough, so preconditioned conjugate gradient is stopped early (Dembo and Steihaug,
1983, "Truncated-Newton algorithms for large-scale unconstrained optimization").
"""

from __future__ import annotations

import numpy as np

from fastdisc.optimize._recurrence import Product, Recurrence


def truncated_cg(
    product: Product,
    precondition: Product,
    b: np.ndarray,
    rtol: float,
    max_steps: int,
    flatness: float = 0.0,
) -> tuple[np.ndarray, bool]:
    """Approximately solves A x = b, and says whether the residual fell to `rtol` of its start.

    The residual r is measured in the preconditioner's norm, sqrt(r'M r), so the columns' units do
    not matter. It gives up at a direction d of too little curvature: d'A d <= flatness * r'M r.
    """

    def on_vectors(operator: Product) -> Product:
        return lambda vector: operator(vector.reshape(b.shape)).ravel()

    steps = Recurrence(on_vectors(product), on_vectors(precondition), b.flatten())
    x, first_size = np.zeros(b.size), steps.size
    for step in range(max_steps):
        if steps.size <= rtol**2 * first_size:
            return x.reshape(b.shape), True
        steps.aim()
        if not steps.curvature > flatness * steps.size:
            return (x if step else steps.direction).reshape(b.shape), False
        x = steps.advance(x)
    return x.reshape(b.shape), False
