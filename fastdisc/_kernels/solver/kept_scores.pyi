from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc._kernels.layouts import Entries

class KeptScores:
    length: float
    value: float
    slope: float
    grams: np.ndarray
    n_rows_read: int
    sweeps_to_lengths: int
    def __init__(
        self,
        X: Entries,
        y: np.ndarray,
        weight: np.ndarray,
        centre: np.ndarray,
        penalty: np.ndarray,
        x: np.ndarray,
        fit_intercept: bool,
        most_terms: int,
        n_tasks: tuple[int, int],
        share: Callable[..., Any],
    ) -> None: ...
    def point(self, adds_step: bool) -> np.ndarray: ...
    def turn(self, with_gradient: bool) -> None: ...
    def try_length(self, length: float) -> None: ...
    def find_gradient(self) -> None: ...
    def sample(self, count: float, seed: int, memory: float, least_own: float) -> None: ...
    def sampled_terms(self) -> np.ndarray: ...
    def largest_move(self) -> float: ...
    def factorise(self) -> bool: ...
    def aim(self) -> tuple[float, float]: ...
