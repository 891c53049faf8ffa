"""What the estimators on the exact solver share: its settings, errors, attributes and warnings."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from fastdisc._inputs import arguments
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution, Status
from fastdisc._warn import warn


def solver_settings(estimator: Any, solver: str) -> Settings:
    return Settings(
        solver=solver,
        tol=arguments.check_number("tol", estimator.tol, 0, sys.float_info.max, "0 or more"),
        max_iter=arguments.check_count("max_iter", estimator.max_iter),
        rng=arguments.make_generator(estimator.random_state),
    )


def solver_attributes(solution: Solution | None, progress: Progress) -> dict[str, Any]:
    attributes: dict[str, Any] = {"n_passes_": progress.passes, "history_": progress.history}
    if solution is not None:
        attributes["route_"] = progress.route
        attributes["objective_"] = solution.value
        attributes["converged_"] = solution.status.is_converged
    return attributes


def warn_of_status(
    solution: Solution,
    settings: Settings,
    separations: Mapping[Status, str],
    remedies: tuple[str, str] = ("a finite C, such as C=1", "lower C"),
) -> None:
    """`separations` words the two endings that come of having no penalty.

    `remedies` say how to add a penalty, and how to strengthen it.
    """
    if solution.status is Status.CONVERGED:
        return
    gap = f"an estimated {solution.relative_gap:.0e} (relative) or more above the minimum"
    advice, stronger = f"Add a penalty with {remedies[0]}.", remedies[1]
    quicker = stronger if settings.step is None else "use step=None for a line search"
    message = {
        **{status: f"{cause} {advice}" for status, cause in separations.items()},
        Status.OUT_OF_STEPS: f"The fit used all max_iter={settings.max_iter} steps before it could "
        f"confirm tol={settings.tol:g}, and is {gap}. Raise max_iter, or {quicker}.",
        Status.STALLED: f"Rounding stopped the fit before it could confirm tol={settings.tol:g}, "
        f"{gap}. Raise tol, {stronger}, or look for extreme values in X.",
        Status.OVERSHOT: f"step={settings.step} is too long: it raised the objective, and the fit "
        "did not converge. Lower step, or use step=None for a line search.",
        Status.UNEVEN_WEIGHTS: "Some rows outweigh the others so far that the fit cannot be "
        "confirmed for the light ones. Narrow the range of the weights that you pass.",
    }[solution.status]
    category = UserWarning if solution.status is Status.PARTLY_SEPARATED else ConvergenceWarning
    warn(message, category)
