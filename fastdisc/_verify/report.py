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

    @property
    def max_error(self) -> float:
        return max(math.inf if math.isnan(error) else error for error in self.errors.values())

    @property
    def ok(self) -> bool:
        return self.max_error <= self.tolerance

    @property
    def speedup(self) -> float:
        return self.reference_seconds / self.fast_seconds

    def __repr__(self) -> str:
        lines = [
            *(
                (name, f"{error:.1e}" + ("" if error <= self.tolerance else "  FAILED"))
                for name, error in self.errors.items()
            ),
            ("tolerance", f"{self.tolerance:.1e}"),
            ("rows", f"{self.n_rows:,}"),
            ("fast", f"{self.fast_seconds:.4f} s"),
            ("reference", f"{self.reference_seconds:.4f} s"),
            ("speedup", f"{self.speedup:,.0f}x"),
        ]
        width = max(len(name) for name, _ in lines)
        heading = f"{self.title}: {'ok' if self.ok else 'FAILED'}"
        return "\n".join([heading, *(f"  {name:<{width}}  {text}" for name, text in lines)])
