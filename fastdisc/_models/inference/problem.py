"""The rows and the penalty of a finished fit, rebuilt from what `fit` was given."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.labelled import Labelled, labelled
from fastdisc._inputs.shares import Shares
from fastdisc._models.inference.methods import Given
from fastdisc._models.inference.text import listed
from fastdisc._objectives.hessian.information import Limit, Survey, survey
from fastdisc._objectives.objective import NotFinite
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.stream import is_batched

_OTHER_ROWS = (
    "This needs the rows, labels and weights that the model was fitted to, and the arguments that "
    "it had then, but {}."
)


class Problem(NamedTuple):
    """Arrays have a row for each column of `coef_`, and a column for each output."""

    rows: RowSource
    #: The fitted weights, with the intercepts last.
    x: np.ndarray
    has_intercept: bool
    survey: Survey
    #: The penalty's second derivatives, in one column, and its first derivatives.
    ridge: np.ndarray
    slopes: np.ndarray
    #: The weights that the L1 penalty holds at 0, and those that a bound holds.
    is_zeroed: np.ndarray
    is_at_bound: np.ndarray
    #: Where the objective is smooth: within the bounds, and under L1 on one side of 0.
    smooth_range: tuple[np.ndarray, np.ndarray]

    @property
    def n_classes(self) -> int:
        return max(self.x.shape[1], 2)

    @property
    def is_held(self) -> np.ndarray:
        return np.asarray(self.is_zeroed | self.is_at_bound)

    @property
    def is_penalised(self) -> bool:
        return bool(self.ridge.any() or self.slopes.any() or self.is_zeroed.any())


@contextmanager
def problem_of(model: Any, given: Given) -> Iterator[Problem]:
    """Raises ValueError unless the rows give the objective that the fit ended at."""
    if not getattr(model, "refit", True):
        raise ValueError(
            "With refit=False the model is an average of the folds' fits, and is at no minimum of "
            "its own. Fit with refit=True."
        )
    x = np.ascontiguousarray(np.vstack([model.coef_.T, model.intercept_]), dtype=float)
    with Pool(model.n_jobs) as pool, np.errstate(all="ignore"):
        data = _rows_of_the_fit(model, given, pool)
        penalty, coef = model._fitted_penalty(), x[:-1]
        with data.explaining():
            found = survey(data.rows, Limit(x))
            _check_objective(model, data, found, found.loss + penalty.value(coef))
            ridge = penalty.diagonal(len(coef))
            thresholds = penalty.thresholds(np.arange(len(coef)))[:, None]
            lower, upper = penalty.bounds or (-np.inf, np.inf)
            yield Problem(
                rows=data.rows,
                x=x,
                has_intercept=bool(model.fit_intercept),
                survey=found,
                ridge=ridge,
                slopes=ridge * coef + thresholds * np.sign(coef),
                is_zeroed=(coef == 0) & (thresholds > 0),
                is_at_bound=(coef <= lower) | (coef >= upper),
                smooth_range=(
                    np.maximum(lower, np.where(thresholds * coef > 0, 0, -np.inf)),
                    np.minimum(upper, np.where(thresholds * coef < 0, 0, np.inf)),
                ),
            )


def _rows_of_the_fit(model: Any, given: Given, pool: Pool) -> Labelled:
    X, y, sample_weight, offset = given
    if "uses_shares_" in vars(model):
        y = Shares(y, model.classes_)
    if not is_batched(X):
        model._check_names(X)
    data = labelled(model, X, y, sample_weight, pool, offset=offset)
    model._check_width(data.attributes["n_features_in_"], model.n_features_in_)
    known, names = vars(model).get("feature_names_in_"), data.attributes.get("feature_names_in_")
    if not (known is None or names is None or np.array_equal(known, names)):
        difference = f"the columns are {listed(names.tolist())}, not {listed(known.tolist())}"
    elif data.width != model.coef_.shape[1]:
        difference = f"the basis gives {data.width} columns, not {model.coef_.shape[1]}"
    elif data.rows.has_offset != ("uses_offset_" in vars(model)):
        difference = "the fit had no offset" if data.rows.has_offset else "its offset is missing"
    elif (classes := data.classes.tolist()) != model.classes_.tolist():
        difference = f"the classes are {listed(classes)}, not {listed(model.classes_.tolist())}"
    else:
        return data
    raise ValueError(_OTHER_ROWS.format(difference))


def _check_objective(model: Any, data: Labelled, found: Survey, value: float) -> None:
    if not (math.isfinite(value) and np.isfinite(found.centres).all()):
        raise NotFinite
    # Scores are rounded at the size of their terms, which is large on columns far from 0.
    terms = 1 + (np.abs(model.coef_) @ np.abs(found.centres[0])).max()
    total_weight = data.rows.class_totals(len(data.classes))[1].sum()
    if abs(value - model.objective_) > 1e-10 * value + 1e-14 * terms * total_weight:
        values = f"the objective here is {value:.12g}, and the fit's was {model.objective_:.12g}"
        raise ValueError(_OTHER_ROWS.format(values))
