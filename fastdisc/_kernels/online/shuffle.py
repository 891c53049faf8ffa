"""A random order of the rows for one epoch of online learning.

On large data a full shuffle would miss the cache at every row. This order is as good for learning,
yet reads memory in runs of eight consecutive rows. Up to 32,768 rows are shuffled fully.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels.jit import inlined_helper, kernel, uniform

# A run fills a cache line even when the data is stored by column.
_RUN = 8
_RUNS_PER_WINDOW = 256
WINDOW = _RUN * _RUNS_PER_WINDOW
_MOST_FULLY_SHUFFLED = 16 * WINDOW


@inlined_helper
def _insert(values: np.ndarray, first: int, count: int, value: int, counter: Any) -> None:
    """Adds one value to the `count` shuffled ones from `first`, as in Fisher and Yates's method."""
    place = np.uintp(first + int(uniform(counter) * (count + 1)))
    values[np.uintp(first + count)] = values[place]
    values[place] = value


@kernel
def _fill(order: np.ndarray, runs: np.ndarray, n_windows: int, seed: int) -> None:
    for run in range(len(runs)):
        _insert(runs, run - run % n_windows, run % n_windows, run, np.uint64(seed + run))
    seed += len(runs)
    filled = 0
    for window in range(n_windows):
        first = filled
        for place in range(window, len(runs), n_windows):
            for row in range(runs[place] * _RUN, min((runs[place] + 1) * _RUN, len(order))):
                _insert(order, first, filled - first, row, np.uint64(seed + filled))
                filled += 1


def shuffled(n_rows: int, seed: int) -> np.ndarray:
    """Each position once, as uintp. It depends on the two arguments alone; `seed` is below 2^62.

    The rows are cut into 256 stretches. A window takes a random run of rows from every stretch, so
    it mirrors the whole even if that is sorted, and is then shuffled row by row.
    """
    n_runs = -(-n_rows // _RUN)
    n_windows = 1 if n_rows <= _MOST_FULLY_SHUFFLED else -(-n_runs // _RUNS_PER_WINDOW)
    order = np.empty(n_rows, np.uintp)
    _fill(order, np.empty(n_runs, np.intp), n_windows, seed)
    return order
