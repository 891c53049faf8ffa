"""The results of `summary` and `leave_one_out`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from fastdisc._models.inference.text import Section, as_html, as_text, p_value, printable, size

ALIASED, SEPARATED, ZEROED, AT_BOUND = "aliased", "no finite estimate", "zeroed", "at a bound"
_MEANINGS = {
    ALIASED: "earlier columns determine the column, and the table is that of a fit without it",
    SEPARATED: "ever larger values keep improving some rows; pool rare levels, or add a penalty",
    ZEROED: "the L1 penalty holds it at 0; the other errors ignore that selection",
    AT_BOUND: "the other errors treat it as known",
}
_FIGURES = "coef", "stderr", "z", "p", "low", "high"


@dataclass(frozen=True, repr=False, eq=False)
class TermTests:
    """For each term, a Wald test of whether all its coefficients are 0, in every class.

    The statistic is ``b' inv(V) b``, given the other terms. It leaves out marked coefficients, but
    keeps their combinations that have a finite estimate.

    Attributes
    ----------
    names : ndarray
        The terms.
    df : ndarray
        The degrees of freedom. Under a penalty with ``cov="model"`` they can be fractions, as the
        statistic is scaled to a chi-squared of the same mean and variance (Satterthwaite).
    chi2, p : ndarray
        NaN where there is nothing to test, or where G clusters give a `df` of G - 1 or more.
    """

    names: np.ndarray
    df: np.ndarray
    chi2: np.ndarray

    @property
    def p(self) -> np.ndarray:
        return np.asarray(chdtrc(self.df, self.chi2))

    def to_frame(self) -> Any:
        """A pandas frame with a row for each term."""
        import pandas as pd

        figures = {"df": self.df, "chi2": self.chi2, "p": self.p}
        return pd.DataFrame(figures, pd.Index(self.names, name="term"))

    def __repr__(self) -> str:
        return as_text([self._section()], [])

    def _repr_html_(self) -> str:
        return as_html([self._section()], [])

    def _section(self) -> Section:
        rows = [
            [printable(name), f"{round(df, 1):g}", *_unless_nan(chi2, f"{chi2:.2f}", p_value(p))]
            for name, df, chi2, p in zip(self.names, self.df, self.chi2, self.p, strict=True)
        ]
        return Section("Wald test of each term", ["", "df", "chi2", "p"], rows, [""] * len(rows))


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What `summary` returns: a logistic model's coefficients with Wald tests and intervals.

    With two classes the figures are vectors in the order of `names`. With more they have a row for
    each of `classes`.

    Attributes
    ----------
    names : ndarray
        "intercept", if the model has one, and then the columns.
    coef, stderr, z, p, low, high, odds_ratio : ndarray
        The log odds against `reference`, its standard error, their ratio, the two-sided p-value,
        the interval's ends, and ``exp(coef)``.
    marks, aliased, separated : ndarray
        Each coefficient's mark (see below) or "", and masks of the first two kinds.
    classes, reference
        The classes that have coefficients, and the one that they are set against.
    covariance : ndarray
        That of ``coef.ravel()``, with NaN for marked coefficients.
    terms : TermTests
        A test for each term.
    deviance, null_deviance : float
        Twice the loss; and that of the intercept alone or, without one, of equal probabilities. Any
        offset stays in.
    n_parameters, aic : float
        The number estimated, or under a penalty their effective number; and the deviance plus twice
        that.
    level, n_rows, total_weight
        The intervals' coverage, and the size of the data.
    cov, n_clusters, is_penalised, is_partial
        How the errors were found. `is_partial` says that some terms were held at their fitted
        values.

    Notes
    -----
    A coefficient without a standard error has one of these marks:

    - "aliased": earlier columns determine this one, inflating its variance by 1e11 or more. Its
      `coef` is NaN, and the table is that of a fit without it, as in R. The model's `coef_` shares
      the effect among the collinear columns instead.
    - "no finite estimate": ever larger values keep improving some rows, as for a level whose rows
      all have one label. Its `coef` is NaN, and the table is that of the limit. If this befalls a
      reference level or class, everything measured from it is marked: choose another, or pool rare
      levels with `min_count`.
    - "zeroed": the L1 penalty holds it at 0. The other errors take that selection as given, so
      their p-values are too small.
    - "at a bound": `bounds` holds it, and the other errors take it as known.

    An L2 penalty is a normal prior on the coefficients, and ``cov="model"`` then gives the
    posterior's normal approximation. Robust errors give only the spread of the shrunken
    coefficients, without their bias. Only the prior fixes what a penalised category's levels have
    in common, so each level's own interval is wide: read the term's test, or `plot.effects`.
    """

    names: np.ndarray
    coef: np.ndarray
    covariance: np.ndarray
    classes: np.ndarray
    reference: Any
    level: float
    deviance: float
    null_deviance: float
    n_rows: int
    total_weight: float
    marks: np.ndarray
    terms: TermTests
    n_parameters: float
    cov: str = "model"
    n_clusters: int | None = None
    is_penalised: bool = False
    is_partial: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older pickle lacks these fields."""
        coef, no_tests = state["coef"], TermTests(np.empty(0, object), np.empty(0), np.empty(0))
        marks = np.full(coef.shape, "", object)
        vars(self).update({"marks": marks, "terms": no_tests, "n_parameters": coef.size} | state)

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0)).reshape(self.coef.shape)

    @property
    def z(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self.coef / self.stderr)

    @property
    def p(self) -> np.ndarray:
        """Two-sided."""
        return np.asarray(2 * ndtr(-np.abs(self.z)))

    @property
    def low(self) -> np.ndarray:
        return np.asarray(self.coef + ndtri((1 - self.level) / 2) * self.stderr)

    @property
    def high(self) -> np.ndarray:
        return np.asarray(self.coef - ndtri((1 - self.level) / 2) * self.stderr)

    @property
    def odds_ratio(self) -> np.ndarray:
        return _exp(self.coef)

    @property
    def aliased(self) -> np.ndarray:
        return np.asarray(self.marks == ALIASED)

    @property
    def separated(self) -> np.ndarray:
        return np.asarray(self.marks == SEPARATED)

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.n_parameters

    def to_frame(self) -> Any:
        """A pandas frame with a row for each name; with over two classes, for each class too.

        Its columns are the figures above, with `odds_low`, `odds_high` and `mark`.
        """
        import pandas as pd

        index = pd.Index(self.names, name="name")
        if self.coef.ndim == 2:
            index = pd.MultiIndex.from_product([self.classes, index], names=["class", "name"])
        columns = {name: getattr(self, name) for name in (*_FIGURES, "odds_ratio")}
        columns |= {"odds_low": _exp(self.low), "odds_high": _exp(self.high), "mark": self.marks}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def __repr__(self) -> str:
        return as_text(self._sections(), self._notes())

    def _repr_html_(self) -> str:
        return as_html(self._sections(), self._notes())

    def _sections(self) -> list[Section]:
        percent = f"{100 * self.level:.10g}%"
        header = ["", "coef", "stderr", "z", "p", f"{percent} low", f"{percent} high"]
        figures = np.stack([getattr(self, name) for name in _FIGURES], axis=-1)
        by_class = figures.reshape(len(self.classes), len(self.names), -1)
        sections = [
            Section(
                f"Log odds of {printable(label)} against {printable(self.reference)}",
                header,
                list(map(_cells, self.names, rows)),
                marks.tolist(),
            )
            for label, rows, marks in zip(
                self.classes, by_class, np.atleast_2d(self.marks), strict=True
            )
        ]
        # The test of a term with one coefficient is in that coefficient's row already.
        has_wide_term = not {*self.terms.names} <= {*self.names}
        return [*sections, self.terms._section()] if has_wide_term else sections

    def _notes(self) -> list[str]:
        rows = f"{self.n_rows:,} rows"
        if self.total_weight != self.n_rows and self.cov == "model":
            rows += f", counted by their weights as {self.total_weight:,.10g}"
        elif self.total_weight != self.n_rows:
            rows += f", with sampling weights that add up to {self.total_weight:,.10g}"
        count = f"{self.n_parameters:,.1f} effective" if self.is_penalised else None
        notes = [
            f"{rows}; {count or f'{self.n_parameters:,.0f}'} parameters",
            f"Deviance {self.deviance:.3f} (null {self.null_deviance:.3f}); AIC {self.aic:.3f}",
        ]
        if self.cov == "robust":
            notes.append("Robust standard errors (HC0)")
        if self.cov == "cluster":
            notes.append(f"Robust standard errors, from {self.n_clusters:,} clusters")
        if self.is_penalised and self.cov == "model":
            notes.append("Penalised fit: posterior errors and intervals, with the penalty as prior")
        elif self.is_penalised:
            notes.append("Penalised fit: the errors leave out the bias of shrinking towards 0")
        if self.is_partial:
            notes.append("Other terms are held at their fitted values, so errors may be too small")
        return notes + [f"{mark}: {why}" for mark, why in _MEANINGS.items() if mark in self.marks]


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What `leave_one_out` returns: each row as a fit without it would see it.

    Attributes
    ----------
    scores : ndarray
        The row's `decision_function`.
    loss : ndarray
        The cross-entropy at those scores, not multiplied by the row's weight.
    leverage : ndarray
        How much the row's own label sways its fit. These add up to the effective number of
        parameters.
    """

    scores: np.ndarray
    loss: np.ndarray
    leverage: np.ndarray


def _exp(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(values)


def _unless_nan(value: float, *cells: str) -> list[str]:
    return [""] * len(cells) if np.isnan(value) else list(cells)


def _cells(name: str, figures: np.ndarray) -> list[str]:
    coef, stderr, z, p, low, high = figures
    errors = size(stderr), f"{z:.2f}", p_value(p), size(low), size(high)
    return [printable(name), *_unless_nan(coef, size(coef)), *_unless_nan(stderr, *errors)]
