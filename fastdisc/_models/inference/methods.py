"""The public methods `summary` and `leave_one_out`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from fastdisc._models.inference.table import LeftOut, Summary


class Given(NamedTuple):
    """What `fit` was given."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any


class Summarised:
    """Gives `summary` and `leave_one_out` to a logistic model."""

    def summary(
        self: Any,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        feature_names: Any = None,
        level: float = 0.95,
        *,
        offset: Any = None,
        reference: Any = None,
        cov: str = "model",
        groups: Any = None,
        terms: Any = None,
    ) -> Summary:
        """The coefficients with standard errors, z, p and intervals, and a test for each term.

        Collinear and separated columns are marked, and the rest keep their errors. A penalised fit
        gets posterior intervals. Raises ValueError for an unfinished fit, wholly separated
        classes, or rows other than those of the fit.

        Parameters
        ----------
        X, y, sample_weight, offset
            What `fit` was given. After `fit_proba`, y is the shares, in the order of `classes_`.
        feature_names : sequence of str or None, default=None
            For the columns of X, or for those of a basis. None takes a frame's, or x0, x1, ...
        level : float, default=0.95
            The intervals' coverage.
        reference : label or None, default=None
            The class that the others are set against. None is `classes_[0]`.
        cov : {"model", "robust", "cluster"}, default="model"
            "model" inverts the Hessian, and counts a row of weight w as w observations. "robust"
            is the sandwich estimate HC0, and "cluster" the same for rows that depend on each other
            within `groups`. Both read weights as sampling weights.
        groups : array or None, default=None
            For "cluster": each row's cluster.
        terms : list of names or None, default=None
            Summarise only these terms, with the others held at their fitted values. This is for
            models of over 5,000 parameters.
        """
        check_is_fitted(self, "objective_")
        from fastdisc._models.inference import summary  # a process that only scores skips this

        given = Given(X, y, sample_weight, offset)
        return summary.summary(self, given, feature_names, level, reference, cov, groups, terms)

    def leave_one_out(
        self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> LeftOut:
        """Each row's scores and loss as if it had been left out of the fit, and its leverage.

        One Newton step for each row stands in for a new fit. The mean loss estimates that on new
        rows, and the rows with the highest loss are the likeliest to have a wrong label.

        Parameters
        ----------
        X, y, sample_weight, offset
            What `fit` was given. A row is left out with all of its weight.
        """
        check_is_fitted(self, "objective_")
        from fastdisc._models.inference.left_out import leave_one_out

        return leave_one_out(self, Given(X, y, sample_weight, offset))
