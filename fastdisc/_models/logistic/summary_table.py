"""The result of `LogisticRegression.summary`, and its forms as text and HTML."""

from __future__ import annotations

import html
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

_LEAST_P = 1e-300


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A logistic model's coefficients with Wald tests and intervals.

    With two classes `coef`, `stderr`, `z`, `p`, `low` and `high` are vectors in the order of
    `names`. With more they have a row for each of `classes`.
    """

    #: "intercept" first, if the model has one.
    names: np.ndarray
    #: The log odds of a class against the reference.
    coef: np.ndarray
    #: That of `coef.ravel()`.
    covariance: np.ndarray
    #: All but the reference.
    classes: np.ndarray
    reference: Any
    level: float
    deviance: float
    #: That of the intercept alone; without one, of equal probabilities.
    null_deviance: float
    n_rows: int
    total_weight: float

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal()).reshape(self.coef.shape)

    @property
    def z(self) -> np.ndarray:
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
    def aic(self) -> float:
        return self.deviance + 2 * self.coef.size

    def __repr__(self) -> str:
        tables = self._tables()
        columns = zip(*(row for _, rows in tables for row in rows), strict=True)
        widths = [max(map(_width, column)) for column in columns]
        lines = []
        for title, rows in tables:
            lines.append(title)
            for name, *cells in rows:
                padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
                lines.append("  ".join([name + " " * (widths[0] - _width(name)), *padded]))
            lines.append("")
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        # The classes keep a notebook from reading a name between dollar signs as mathematics.
        parts = ['<div class="tex2jax_ignore mathjax_ignore">']
        for title, (header, *rows) in self._tables():
            parts.append(f"<table><caption>{html.escape(title)}</caption><thead><tr>")
            parts.extend(f"<th>{html.escape(cell)}</th>" for cell in header)
            parts.append("</tr></thead><tbody>")
            for name, *cells in rows:
                parts.append(f'<tr><th style="text-align: left">{html.escape(name)}</th>')
                parts.extend([*(f"<td>{html.escape(cell)}</td>" for cell in cells), "</tr>"])
            parts.append("</tbody></table>")
        return "".join([*parts, "<p>", "<br>".join(self._notes()), "</p></div>"])

    def _tables(self) -> list[tuple[str, list[list[str]]]]:
        """Each class's title and cells."""
        percent = f"{100 * self.level:.10g}%"
        header = ["", "coef", "stderr", "z", "p", f"{percent} low", f"{percent} high"]
        figures = np.stack([self.coef, self.stderr, self.z, self.p, self.low, self.high], axis=-1)
        by_class = figures.reshape(len(self.classes), len(self.names), -1)
        return [
            (
                f"Log odds of {printable(label)} against {printable(self.reference)}",
                [header, *map(_cells, self.names, rows)],
            )
            for label, rows in zip(self.classes, by_class, strict=True)
        ]

    def _notes(self) -> list[str]:
        size = f"{self.n_rows:,} rows"
        if self.total_weight != self.n_rows:
            size += f", counted by their weights as {self.total_weight:,.10g}"
        return [
            f"{size}; {self.coef.size:,} parameters",
            f"Deviance {self.deviance:.3f} (null {self.null_deviance:.3f}); AIC {self.aic:.3f}",
        ]


def _cells(name: str, figures: np.ndarray) -> list[str]:
    coef, stderr, z, p, low, high = figures
    chance = f"<{_LEAST_P}" if p < _LEAST_P else f"{p:#.3g}"
    sizes = [f"{value:#.5g}".rstrip(".") for value in (coef, stderr, low, high)]
    return [printable(name), *sizes[:2], f"{z:.2f}", chance, *sizes[2:]]


def printable(name: Any) -> str:
    """With escapes for whatever would move a terminal's cursor or reorder its text."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def _width(text: str) -> int:
    """In a terminal's cells."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)
