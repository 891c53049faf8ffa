"""Standard errors of a logistic model, and the refusals where they would mislead."""

from __future__ import annotations

import math
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._inputs.labelled import Labelled, labelled
from fastdisc._models.logistic.summary_table import Summary
from fastdisc._objectives.hessian.information import (
    Information,
    column_sums,
    count_escaping,
    information,
)
from fastdisc._objectives.objective import NotFinite, check_squares
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import is_batched
from fastdisc._training.linalg.covariance import Curvature, dependence, inverted

#: The covariance then takes 200 MB.
_MOST_PARAMETERS = 5_000
# In standard errors: how far a coefficient may be from the maximum of the likelihood.
_LARGEST_STEP = 0.25
_MOST_NAMED = 20
_OTHER_ROWS = (
    "summary needs the rows, labels and weights that the model was fitted to, and the arguments "
    "that it had then, but {}."
)
_NO_MAXIMUM = (
    "The likelihood has no maximum, so standard errors would mean nothing. Drop or merge the "
    "columns or classes that separate, or fit with a finite C for prediction alone."
)


class Summarised:
    """Gives `summary` to a logistic model."""

    def summary(
        self: Any,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        feature_names: Any = None,
        level: float = 0.95,
        *,
        reference: Any = None,
    ) -> Summary:
        """The coefficients with standard errors, z, p and intervals, and the deviance and AIC.

        Raises ValueError for a penalised or unfinished fit, separated classes, collinear columns,
        or rows other than those of the fit.

        Parameters
        ----------
        X, y, sample_weight
            What `fit` was given. A row of weight w counts as w observations.
        feature_names : sequence of str or None, default=None
            For the columns of X, or for those of a basis. None takes a frame's, or x0, x1, ...
        level : float, default=0.95
            The intervals' coverage.
        reference : label or None, default=None
            The class that the others are set against. None is `classes_[0]`.
        """
        check_is_fitted(self, "objective_")
        level = arguments.check_number("level", level, 1e-300, 1 - 2**-53, "between 0 and 1")
        _check_model(self)
        base, names = _reference_code(self.classes_, reference), _names(self, feature_names)
        has_intercept, n_classes = bool(self.fit_intercept), len(self.classes_)
        x = np.ascontiguousarray(np.vstack([self.coef_.T, self.intercept_]), dtype=float)
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            data = _rows_of_the_fit(self, X, y, sample_weight, pool)
            weights = data.rows.class_totals(n_classes)[1]
            with data.explaining():
                found = information(data.rows, x, has_intercept)
                _check_loss(self, found, weights.sum())
                curvature = _sound_curvature(data, x, found, base, names, has_intercept)

        by_class = np.vstack([np.zeros(len(x)), x.T]) if n_classes == 2 else x.T
        order = np.roll(np.arange(len(names) + has_intercept), has_intercept)
        coef = np.delete(by_class - by_class[base], base, axis=0)[:, order]
        places = (np.arange(n_classes - 1)[:, None] * len(order) + order).ravel()
        shares = weights / weights.sum() if has_intercept else np.full(n_classes, 1 / n_classes)
        return Summary(
            names=np.array([*names, "intercept"], dtype=object)[order],
            coef=coef[0] if n_classes == 2 else coef,
            covariance=curvature.covariance[np.ix_(places, places)],
            classes=np.delete(self.classes_, base),
            reference=self.classes_[base],
            level=level,
            deviance=2 * found.loss,
            null_deviance=-2 * float(weights @ np.log(shares)),
            n_rows=data.rows.n_rows,
            total_weight=float(weights.sum()),
        )


def _check_model(model: Any) -> None:
    if model.penalty is not None and not math.isinf(model.C):
        raise ValueError(
            f"summary needs a fit without a penalty, but C={model.C!r}. A penalty pulls the "
            "coefficients towards 0, so their tests and intervals would mislead. Fit with C=np.inf."
        )
    size = (len(model.classes_) - 1) * (model.coef_.shape[1] + bool(model.fit_intercept))
    if size > _MOST_PARAMETERS:
        raise ValueError(
            f"summary takes at most {_MOST_PARAMETERS:,} parameters; the covariance of these "
            f"{size:,} would take {8 * size**2 / 1e9:,.1f} GB. Fit fewer columns or classes."
        )


def _reference_code(classes: np.ndarray, reference: Any) -> int:
    if reference is None:
        return 0
    if np.ndim(reference) or not (matches := [label == reference for label in classes]).count(True):
        known = _listed(classes.tolist())
        raise ValueError(f"reference must be one of the classes {known}, got {reference!r}.")
    return matches.index(True)


def _names(model: Any, given: Any) -> list[str]:
    """Those of the columns of `coef_`."""
    n_inputs, width = model.n_features_in_, model.coef_.shape[1]
    if given is None:
        given = getattr(model, "feature_names_in_", [f"x{j}" for j in range(n_inputs)])
    if isinstance(given, str | bytes | set) or not np.iterable(given):
        raise ValueError(f"feature_names must be a list of names, got {given!r}.")
    names = list(map(str, given))
    if len(names) not in (n_inputs, width):
        expanded = f", or the basis's {width}" if width != n_inputs else ""
        raise ValueError(
            f"feature_names must name the {n_inputs} columns of X{expanded}, got {len(names)}."
        )
    if not hasattr(model, "basis_") or len(names) != n_inputs:
        return names
    basis = deepcopy(model.basis_)
    vars(basis).pop("feature_names_in_", None)  # or it would refuse new names
    return list(basis.get_feature_names_out(names))


def _rows_of_the_fit(model: Any, X: Any, y: Any, sample_weight: Any, pool: Pool) -> Labelled:
    if not is_batched(X):
        model._check_names(X)
    data = labelled(model, X, y, sample_weight, pool)
    model._check_width(data.attributes["n_features_in_"], model.n_features_in_)
    known, given = vars(model).get("feature_names_in_"), data.attributes.get("feature_names_in_")
    if not (known is None or given is None or np.array_equal(known, given)):
        difference = f"the columns are {_listed(given.tolist())}, not {_listed(known.tolist())}"
    elif data.width != model.coef_.shape[1]:
        difference = f"the basis gives {data.width} columns, not {model.coef_.shape[1]}"
    elif (classes := data.classes.tolist()) != model.classes_.tolist():
        difference = f"the classes are {_listed(classes)}, not {_listed(model.classes_.tolist())}"
    else:
        return data
    raise ValueError(_OTHER_ROWS.format(difference))


def _check_loss(model: Any, found: Information, total_weight: float) -> None:
    if not math.isfinite(found.loss):
        raise NotFinite
    check_squares(found.sums.grams.diagonal(axis1=1, axis2=2).T)
    # Scores are rounded at the size of their terms, which is large on columns far from 0.
    terms = 1 + (np.abs(model.coef_) @ np.abs(found.sums.centre)).max()
    if abs(found.loss - model.objective_) > 1e-10 * found.loss + 1e-14 * terms * total_weight:
        losses = f"the loss here is {found.loss:.12g}, and the fit's was {model.objective_:.12g}"
        raise ValueError(_OTHER_ROWS.format(losses))


def _sound_curvature(
    data: Labelled,
    x: np.ndarray,
    found: Information,
    base: int,
    names: list[str],
    has_intercept: bool,
) -> Curvature:
    """Raises unless x is at the likelihood's one maximum."""
    if not found.n_mistakes:
        raise ValueError(f"The classes are separated: no row is misclassified. {_NO_MAXIMUM}")
    curvature = inverted(found.sums, base, has_intercept)
    if curvature is None:
        _check_columns(data, names, has_intercept)
        raise ValueError(
            "The classes are partly separated: some columns vary only among rows that are "
            f"predicted with certainty. {_NO_MAXIMUM}"
        )
    distance = np.abs(curvature.step.ravel() / np.sqrt(curvature.covariance.diagonal())).max()
    if not distance <= _LARGEST_STEP:
        raise ValueError(
            f"The fit stopped short of the likelihood's maximum, by {distance:.2g} standard errors "
            "in one coefficient. Fit again with a smaller tol or a larger max_iter."
        )
    step = np.zeros((len(x), len(data.classes)))
    step[: curvature.step.shape[1]] = np.insert(curvature.step, base, 0, axis=0).T
    if count := count_escaping(data.rows, x, step):
        spread = np.sqrt(column_sums(data.rows, has_intercept).grams[0].diagonal()[:-1])
        pull = np.ptp(step[:-1], axis=1) * spread
        blamed = _listed([names[j] for j in np.flatnonzero(pull >= 0.01 * pull.max())])
        raise ValueError(
            f"The classes are partly separated, along {blamed}: ever larger weights there keep "
            f"improving {count:,} of the rows. {_NO_MAXIMUM} (A very loose tol can look the same.)"
        )
    return curvature


def _check_columns(data: Labelled, names: list[str], has_intercept: bool) -> None:
    sums = column_sums(data.rows, has_intercept)
    check_squares(sums.grams[0].diagonal())
    constant, collinear, n_redundant = dependence(sums)
    faults = []
    if len(constant):
        kind = "constant, like the intercept" if has_intercept else "all zeros"
        faults.append(f"Drop what is {kind}: {_listed([names[j] for j in constant])}.")
    if n_redundant:
        involved = _listed([names[j] for j in collinear])
        faults.append(f"Drop {n_redundant} of {involved}, which determine one another.")
    if faults:
        cause = "The columns are collinear, so the data cannot tell their coefficients apart."
        raise ValueError(" ".join([cause, *faults]))


def _listed(values: list[Any]) -> str:
    more = f" and {len(values) - _MOST_NAMED:,} more" if len(values) > _MOST_NAMED else ""
    return ", ".join(map(repr, values[:_MOST_NAMED])) + more
