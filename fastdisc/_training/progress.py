"""A fit's history, and the progress bar that shows it."""

from __future__ import annotations

import time
from typing import Any, Self

from fastdisc._rows.source import RowSource


class Progress:
    def __init__(self, rows: RowSource, title: str, verbose: bool) -> None:
        self.history: list[dict[str, float]] = []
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

    def record(self, objective: float | None = None, **figures: float) -> None:
        if objective is not None:
            figures = {"objective": objective, **figures}
        seconds = time.perf_counter() - self._started
        self.history.append({**figures, "passes": self.passes, "seconds": seconds})
        if self._bar is not None:
            name, value = next(iter(figures.items()))
            self._bar.set_postfix_str(f"{self.passes:.1f} passes, {name} {value:.10g}", False)
            self._bar.update()
