"""What `verify` found."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Report:
    """`errors` has an entry for each check; all are held to the one `tolerance`."""

    title: str
    errors: dict[str, float]
    tolerance: float
    n_rows: int
    #: The fit on a sample, or with `full=True` the predictions; compile time is left out.
    fast_seconds: float
    reference_seconds: float
    #: The duality gap over the objective: the most by which the fit can be above its minimum.
    #: None where there is none, as without a penalty.
    gap: float | None = None
    #: In words, what was checked and what was not.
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
