"""What `verify` found."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify` returns. It prints as a table of errors, followed by what was checked.

    Attributes
    ----------
    status : str
        "failed" if an error is above the tolerance, "not proved" if none is but the gap is, and
        otherwise "ok".
    ok : bool
        Whether nothing failed. This is also the report's truth value.
    proved : bool
        Whether nothing failed, and the gap shows the fit to be within the tolerance.
    gap : float or None
        The duality gap over the objective: the most by which the fit can be above its minimum. None
        unless the problem is convex and every column has a penalty.
    errors : dict
        Each check's error, by name; see below.
    max_error : float
        The largest, where NaN counts as infinite.
    tolerance : float
        1e-7, or 10 times a batch fit's `tol` if that is more. For LDA and QDA it grows with the
        covariance's condition number, to at most 1e-3.
    title, checked, n_rows
        The estimator and mode; what was checked and what was not, in words; and the rows used.
    fast_seconds, reference_seconds, speedup : float
        The two fits' times without compiling, or with ``full=True`` the predictions', and their
        ratio.

    Notes
    -----
    "objective above the reference fit's" and "objective lost along the gradient" are how much the
    reference could lower the objective, relative to it. An error "at the same weights" compares the
    two sides' arithmetic: probabilities by their largest difference, and scores relative to their
    size or the median size. It counts only what float64's rounding cannot explain. A replay's error
    is the largest difference over the largest value. "given model" marks the checks of the fitted
    model that was passed, in the default mode.
    """

    title: str
    errors: dict[str, float]
    tolerance: float
    n_rows: int
    fast_seconds: float
    reference_seconds: float
    gap: float | None = None
    checked: tuple[str, ...] = ()

    @property
    def max_error(self) -> float:
        return max(math.inf if math.isnan(error) else error for error in self.errors.values())

    @property
    def ok(self) -> bool:
        return bool(self.max_error <= self.tolerance)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def proved(self) -> bool:
        """Whether nothing failed, and the gap shows the fit to be within the tolerance."""
        return self.ok and self.gap is not None and bool(self.gap <= self.tolerance)

    @property
    def status(self) -> str:
        """One of "ok", "failed" and "not proved": no failure, but a gap above the tolerance."""
        if not self.ok:
            return "failed"
        return "ok" if self.gap is None or self.proved else "not proved"

    @property
    def speedup(self) -> float:
        return self.reference_seconds / self.fast_seconds

    def __repr__(self) -> str:
        lines = [
            *(
                (name, f"{error:.1e}" + ("" if error <= self.tolerance else "  FAILED"))
                for name, error in self.errors.items()
            ),
            *([] if self.gap is None else [("duality gap", f"{self.gap:.1e}")]),
            ("tolerance", f"{self.tolerance:.1e}"),
            ("rows", f"{self.n_rows:,}"),
            ("fast", f"{self.fast_seconds:.4f} s"),
            ("reference", f"{self.reference_seconds:.4f} s"),
            ("speedup", f"{self.speedup:,.0f}x"),
        ]
        width = max(len(name) for name, _ in lines)
        heading = f"{self.title}: {self.status if self.ok else 'FAILED'}"
        table = (f"  {name:<{width}}  {text}" for name, text in lines)
        said = (f"  Checked {what}." for what in self.checked)
        said = (line.replace("Checked not", "Did not check", 1) for line in said)
        return "\n".join([heading, *table, *said])
