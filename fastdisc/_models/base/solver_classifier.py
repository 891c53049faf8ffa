"""The fit of a linear classifier whose loss is a sum over rows, on the exact solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastdisc._inputs import arguments
from fastdisc._inputs.column_means import fitted_means
from fastdisc._inputs.design import hoping
from fastdisc._inputs.labelled import Labelled, labelled
from fastdisc._models.base.linear import LinearClassifier
from fastdisc._models.base.solver_results import solver_attributes
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.device.device import Device
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._training import routes
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective
    from fastdisc._objectives.losses import Loss


class SolverClassifier(LinearClassifier):
    """A subclass's `fit` checks its own arguments, calls `_fit_loss` and warns of the status."""

    fit_intercept: bool
    warm_start: bool
    verbose: int

    def _fit_loss(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        loss_for: Callable[[int], Loss],
        penalty: Penalty,
        settings: Settings,
        device: Device | None = None,
        offset: Any = None,
    ) -> Solution:
        """Sets every fitted attribute, or none. `loss_for` takes the number of classes."""
        from fastdisc._objectives.device.objective import objective_for
        from fastdisc._training.solve import foreseen_sample

        def sample_size(rows: RowSource, n_classes: int) -> int:
            objective = objective_for(rows, loss_for(n_classes), penalty, fit_intercept)
            return foreseen_sample(objective, settings)

        fit_intercept = arguments.check_flag("fit_intercept", self.fit_intercept)
        verbose = bool(arguments.check_count("verbose", self.verbose))
        first_state = settings.rng.bit_generator.state

        def fit(is_hopeful: bool) -> tuple[Solution, dict[str, Any]]:
            settings.rng.bit_generator.state = first_state  # a second try must not show the first
            options: dict[str, Any] = {"device": device, "offset": offset, "may_narrow": True}
            options |= {"sample_size": sample_size, "is_hopeful": is_hopeful and not verbose}
            data = labelled(self, X, y, sample_weight, pool, **options)
            with data.explaining():
                data, own = self._for_columns(data, penalty)
            rows = data.rows.merged(routes.MERGE_MOST_DISTINCT)
            objective = objective_for(rows, loss_for(len(data.classes)), own, fit_intercept)
            given = self._warm_start(objective, data)
            with data.explaining(), Progress(data.rows, type(self).__name__, verbose) as progress:
                solution = self._minimise(objective, given, settings, progress)
            return solution, dict(
                **data.attributes | fitted_means(X, data, progress.passes, rows),
                coef_=data.coef(solution.x[:-1]),
                intercept_=solution.x[-1].copy(),
                n_iter_=self._step_count(len(progress.history)),
                **solver_attributes(solution, progress),
            )

        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            solution, attributes = hoping(fit, self, X, pool)
        self._set_fitted(**attributes)
        return solution

    def _for_columns(self, data: Labelled, penalty: Penalty) -> tuple[Labelled, Penalty]:
        """The data and the penalty to fit, now that the columns are known."""
        return data, penalty

    def _minimise(
        self,
        objective: LinearObjective,
        given: np.ndarray | None,
        settings: Settings,
        progress: Progress,
    ) -> Solution:
        from fastdisc._training.solve import minimise

        return minimise(objective, given, settings, progress)

    def _step_count(self, n_steps: int) -> Any:
        """`n_iter_`, in the form that scikit-learn's estimator of the same name gives it."""
        return np.array([n_steps], dtype=np.int32)

    def _warm_start(self, objective: LinearObjective, data: Labelled) -> np.ndarray | None:
        if not (arguments.check_flag("warm_start", self.warm_start) and hasattr(self, "coef_")):
            return None
        same_classes = np.array_equal(getattr(self, "classes_", data.classes), data.classes)
        coef, start = np.transpose(self.coef_), np.zeros(objective.shape)
        if not same_classes or coef.shape != (data.width, objective.loss.n_outputs):
            return None
        start[:-1] = coef if data.columns is None else coef[data.columns]
        start[-1] = getattr(self, "intercept_", 0)
        return objective.centred(start)
