"""The numbers behind the pictures of coefficients: their values, and intervals for their sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from fastdisc._models.inference.table import Summary
from fastdisc.basis._terms import Terms
from fastdisc.plot._common import short


class Estimates(NamedTuple):
    """Arrays have a row for each series, which is a class, and a column for each of `names`."""

    names: list[str]
    coef: np.ndarray
    series: list[str]
    unit: str
    table: Summary | None = None
    #: The places of `names` in the table.
    places: np.ndarray = np.empty(0, int)

    @classmethod
    def of_table(cls, table: Summary, names: list[str] | None = None) -> Estimates:
        known = {name: place for place, name in enumerate(table.names)}
        if names is None:
            names = table.names.tolist()[table.names[0] == "intercept" :]
        if absent := [name for name in names if name not in known]:
            raise ValueError(
                f"The summary has no row {absent[0]!r}. It must be this model's, with the term "
                "among its terms, and without other feature_names."
            )
        places = np.array([known[name] for name in names], int)
        unit = f"log odds of {short(table.classes[0])}" if len(table.classes) == 1 else "log odds"
        if len(table.classes) > 1:
            unit += f" against {short(table.reference)}"
        coef = np.atleast_2d(table.coef)[:, places]
        return cls(names, coef, list(map(short, table.classes)), unit, table, places)

    @classmethod
    def of_model(cls, model: Any, terms: Terms, columns: np.ndarray) -> Estimates:
        coef, classes = np.atleast_2d(model.coef_)[:, columns], getattr(model, "classes_", [])
        series = list(map(short, classes if len(classes) == len(coef) else range(len(coef))))
        unit = "log odds" if hasattr(model, "summary") and len(coef) == 1 else "score"
        if len(classes) == 2 and len(coef) == 1:
            unit += f" of {short(classes[1])}"
        return cls([terms.column_names[j] for j in columns], coef, series, unit)

    @property
    def marks(self) -> np.ndarray:
        if self.table is None:
            return np.full(self.coef.shape, "", object)
        return np.atleast_2d(self.table.marks)[:, self.places]

    @property
    def interval(self) -> str:
        """For an axis's label."""
        if self.table is None:
            return ""
        is_posterior = self.table.is_penalised and self.table.cov == "model"
        held = ", with some terms held fixed" * self.table.is_partial
        return f"{100 * self.table.level:.10g}% {'posterior ' * is_posterior}intervals{held}"

    def margins(self) -> np.ndarray | None:
        """Half of each coefficient's interval."""
        if self.table is None:
            return None
        return np.atleast_2d(self.table.high - self.table.coef)[:, self.places]

    def combined(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """rows @ coef for each series, and half of its interval. Marked coefficients count as
        known, and aliased ones as 0. A sum that takes in a separated one is NaN."""
        values = np.nan_to_num(self.coef) @ rows.T
        if (table := self.table) is None:
            return values, None
        values[np.atleast_2d(table.separated)[:, self.places] @ (rows != 0).T] = np.nan
        variances = []
        for k in range(len(self.coef)):
            own = self.places + k * len(table.names)
            covariance = np.nan_to_num(table.covariance[np.ix_(own, own)])
            variances.append(np.einsum("ij,ij->i", rows @ covariance, rows))
        return values, ndtri((1 + table.level) / 2) * np.sqrt(np.maximum(variances, 0))


def terms_of(model: Any) -> Terms:
    check_is_fitted(model)
    if not hasattr(model, "coef_"):
        raise ValueError(f"This picture needs a linear model, but {model!r} has no coef_.")
    return Terms(vars(model))
