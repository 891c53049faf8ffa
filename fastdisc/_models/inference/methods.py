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
        gets posterior intervals, and a penalty that was chosen from the data is taken as given. The
        coefficients are the model's own, so fit with a small `tol` if their last digits matter.

        Parameters
        ----------
        X, y, sample_weight, offset : as in fit
            What `fit` was given, in any order of rows. After `fit_proba`, y is the shares, in the
            order of `classes_`.
        feature_names : sequence of str or None, default=None
            For the columns of X, or for those of a basis. None takes a frame's, or x0, x1, ...
        level : float, default=0.95
            The intervals' coverage.
        reference : label or None, default=None
            The class that the others are set against. None is `classes_[0]`.
        cov : {"model", "robust", "cluster"}, default="model"
            The kind of errors.

            - "model" inverts the Hessian. It assumes that the model is right, counts a row of
              weight w as w observations, and warns if the weights do not look like counts.
            - "robust" is the sandwich estimate HC0. It assumes only that rows are independent, and
              reads weights as sampling weights.
            - "cluster" is the same for many independent `groups`, times G / (G - 1) for G of them.
              statsmodels has a further factor of (rows - 1) / (rows - parameters).
        groups : array or None, default=None
            For "cluster": each row's cluster.
        terms : list of names or None, default=None
            For models of over 5,000 parameters: summarise only these terms, with the others held at
            their fitted values. The errors are then too small for a term that overlaps those, as a
            department does with its employees.

        Returns
        -------
        Summary
            It prints as a table, also in a notebook.

        Raises
        ------
        ValueError
            For rows other than those of the fit, an unfinished fit, wholly separated classes
            without a penalty, nearly equal columns whose difference matters, or ``refit=False``.
        """
        check_is_fitted(self, "objective_")
        from fastdisc._models.inference import summary  # a process that only scores skips this

        given = Given(X, y, sample_weight, offset)
        return summary.summary(self, given, feature_names, level, reference, cov, groups, terms)

    def leave_one_out(
        self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> LeftOut:
        """Scores each training row as if the fit had not seen it.

        One Newton step for each row stands in for a new fit; it is least exact for rows of high
        leverage. The mean loss estimates that on new rows, and the rows with the highest loss are
        the likeliest to have a wrong label.

        Parameters
        ----------
        X, y, sample_weight, offset : as in fit
            What `fit` was given. A row is left out with all of its weight.

        Returns
        -------
        LeftOut
            Each row's `scores`, `loss` and `leverage`.

        Notes
        -----
        The basis, the penalty, and the weights that L1 or a bound holds stay as they are; the
        others stop if they reach 0 under L1, or a bound. No weight can leave 0, so under a weak L1
        penalty the mean loss is too low. A separated row keeps its fitted score. The limit is
        10,000 weights other than 0, or fewer on a machine with under 6.4 GB of memory.
        """
        check_is_fitted(self, "objective_")
        from fastdisc._models.inference.left_out import leave_one_out

        return leave_one_out(self, Given(X, y, sample_weight, offset))
