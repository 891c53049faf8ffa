"""A fit's history and route, and the progress bar that shows them."""

from __future__ import annotations

import time
from copy import copy
from typing import Any, Self

from fastdisc._rows.source import RowSource


class Progress:
    def __init__(self, rows: RowSource, title: str = "", verbose: bool = False) -> None:
        self.history: list[dict[str, float]] = []
        self.route: tuple[str, ...] = ()
        self._rows = rows
        self._started = time.perf_counter()
        self._bar: Any = None
        if verbose:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=title, bar_format="{desc}: step {n} [{elapsed}{postfix}]")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def passes(self) -> float:
        return self._rows.tally.rows / max(self._rows.n_rows, 1)

    def ran(self, name: str) -> None:
        """Notes a start, step rule or preconditioner, at its first use."""
        if name not in self.route:
            self.route += (name,)

    def steps_only(self) -> Self:
        """For a start's inner fit: it shares the history, but its route is not this fit's."""
        return copy(self)

    def amend(self, objective: float) -> None:
        """A start's own arithmetic rounds differently; its last step gets the fit's objective."""
        self.history[-1].update(objective=objective, passes=self.passes)

    def record(self, objective: float | None = None, **figures: float) -> None:
        if objective is not None:
            figures = {"objective": objective, **figures}
        seconds = time.perf_counter() - self._started
        self.history.append({**figures, "passes": self.passes, "seconds": seconds})
        if self._bar is not None:
            name, value = next(iter(figures.items()))
            self._bar.set_postfix_str(f"{self.passes:.1f} passes, {name} {value:.10g}", False)
            self._bar.update()
