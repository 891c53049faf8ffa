"""What a solver needs to know about a loss, beside its pointwise kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastdisc._kernels import losses

# Keeps the product of two probabilities clear of the slow subnormal numbers.
_WIDEST_GAP = 300


class Outputs(ABC):
    """How the blocks of a Hessian are laid out, for a model with `n_outputs` scores a row.

    The Hessian in the scores is a sum over `pairs` (a, b) of multiples of (e_a - e_b)(e_a - e_b)'.
    An index equal to `n_outputs` stands for a score held at 0.
    """

    n_outputs: int
    n_pairs: int
    #: Whether adding one number to all of a row's scores leaves its loss unchanged.
    shift_invariant: bool

    @property
    def n_free(self) -> int:
        """The outputs that can vary independently."""
        return self.n_outputs - self.shift_invariant

    @property
    @abstractmethod
    def pairs(self) -> np.ndarray: ...


class SingleOutput(Outputs):
    n_outputs = n_pairs = 1
    shift_invariant = False
    pairs = np.array([[0, 1]])


class Loss(Outputs):
    """A convex loss of a row's scores. A pair's multiple is f_a f_b, for the row's `factors` f."""

    pointwise: Callable[..., float]
    n_classes: int

    @abstractmethod
    def factors(self, scores: np.ndarray) -> np.ndarray:
        """A column for each index that `pairs` uses."""

    @abstractmethod
    def own_factor(self, y: np.ndarray) -> np.ndarray:
        """The column of `factors` that goes to 0 as a row with label y becomes very wrong."""

    @abstractmethod
    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Each row's Hessian times its row of `changes`."""

    @abstractmethod
    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The scores that are best when every row gets the same, and the loss there."""


def _entropy(class_weights: np.ndarray) -> float:
    return -float(class_weights @ np.log(class_weights / class_weights.sum()))


class Logistic(SingleOutput, Loss):
    pointwise = staticmethod(losses.logistic)
    n_classes = 2

    def factors(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.minimum(np.maximum(scores[:, 0], -_WIDEST_GAP), _WIDEST_GAP))
        factors = np.empty((len(scores), 2), order="F")
        np.reciprocal(1 + odds, out=factors[:, 1])
        np.multiply(odds, factors[:, 1], out=factors[:, 0])
        return factors

    def own_factor(self, y: np.ndarray) -> np.ndarray:
        return 1 - y

    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray:
        return factors[:, :1] * factors[:, 1:]

    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        return self.hessian_diagonal(factors) * changes

    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        return np.diff(np.log(class_weights)), _entropy(class_weights)


class Softmax(Loss):
    pointwise = staticmethod(losses.softmax)
    shift_invariant = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_outputs = n_classes
        self.n_pairs = n_classes * (n_classes - 1) // 2

    @cached_property
    def pairs(self) -> np.ndarray:
        return np.column_stack(np.triu_indices(self.n_classes, 1))

    def factors(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -_WIDEST_GAP))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def own_factor(self, y: np.ndarray) -> np.ndarray:
        return y

    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray:
        # 1 - p loses its digits for a confident class, so there the others are summed instead.
        leads = factors > 0.75
        others = (factors * ~leads).sum(axis=1, keepdims=True)
        return factors * np.where(leads, others, 1 - factors)

    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        # Measured from the leading class, large changes cancel before they are rounded.
        changes = changes - changes[np.arange(len(changes)), factors.argmax(axis=1), None]
        return factors * (changes - np.einsum("ik,ik->i", factors, changes)[:, None])

    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        scores = np.log(class_weights)
        return scores - scores.mean(), _entropy(class_weights)
