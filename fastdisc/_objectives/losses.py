"""Each loss's curvature in a row's scores s, and its best constant. Kernels give value and slope.

With p = sigmoid(s) or softmax(s), the logistic loss has the curvature p (1 - p), and softmax the
Hessian diag(p) - p p'. The latter is the sum over pairs a < b of p_a p_b (e_a - e_b)(e_a - e_b)',
a form with no subtraction that every loss here shares.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastdisc._kernels.solver import losses

# Keeps the product of two probabilities clear of the slow subnormal numbers.
_WIDEST_GAP = 300
# A very wrong row has a gradient but no curvature, which would make Newton's step endless.
LEAST_OWN_FACTOR = 1e-6
# Somewhat below where the kernels round a probability to 0, so all that has a gradient stays.
NEGLIGIBLE_FACTOR = 1e-24
# A bounded loss lets the line search accept any leap of a few saturated rows, so without a
# penalty they keep this much curvature, over their squared margin.
_LEAST_SIGMOID_CURVATURE = 1e-8


class Outputs(ABC):
    """How the blocks of a Hessian are laid out, for a model with `n_outputs` scores a row.

    The Hessian in the scores is a sum over `pairs` (a, b) of multiples of (e_a - e_b)(e_a - e_b)'.
    An index equal to `n_outputs` stands for a score held at 0.
    """

    n_outputs: int
    n_pairs: int
    #: Whether adding one number to all of a row's scores leaves its loss unchanged.
    shift_invariant: bool
    #: Whether a pair joins two outputs. If not, pair k is output k's own block of the Hessian.
    is_coupled = False
    #: Whether the Hessian is the same everywhere. One pair then gives every output's block.
    is_quadratic = False
    #: Whether some finite weights are best even on separable classes without a penalty.
    attains_minimum = False
    #: Whether a row's curvature is a constant that drops to 0 at some score.
    has_edge = False
    is_convex = True

    @property
    def n_matrices(self) -> int:
        """The matrices that are factored to invert the Hessian."""
        return 1 if self.is_coupled else self.n_pairs

    @property
    def n_free(self) -> int:
        """The outputs that can vary independently, in each of those matrices."""
        return self.n_outputs - self.shift_invariant if self.is_coupled else 1

    @property
    @abstractmethod
    def pairs(self) -> np.ndarray: ...


class SingleOutput(Outputs):
    n_outputs = n_pairs = 1
    shift_invariant = False
    pairs = np.array([[0, 1]])


class Loss(Outputs):
    """A loss of a row's scores. A pair's multiple is f_a f_b, for the row's `factors` f."""

    pointwise: Callable[..., float]
    n_classes: int
    #: A row's loss when its scores are 0.
    at_zero: float
    #: The usual ratio of a row's squared gradient to its curvature; 1 for a likelihood.
    dispersion = 1.0

    @abstractmethod
    def factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A column for each index that `pairs` uses."""

    def steering_factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`factors` for a preconditioner: never negative, and 0 only where the gradient is.

        `y` is the targets' `labels`.
        """
        return self.factors(scores, y)

    @abstractmethod
    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Each row's Hessian times its row of `changes`."""

    @abstractmethod
    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The scores that are best when every row gets the same, and the loss there."""


def _tempered(probabilities: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Adjusts both extremes, in place. `own` is the column of each row's label, or its shares."""
    if (least := probabilities.min()) < LEAST_OWN_FACTOR:
        if least < NEGLIGIBLE_FACTOR:
            probabilities *= probabilities >= NEGLIGIBLE_FACTOR
        if own.ndim == 1:
            own = (np.arange(probabilities.shape[1], dtype=own.dtype)[:, None] == own).T
        elif own.shape[1] == 1:
            own = np.hstack([1 - own, own])
        np.maximum(probabilities, LEAST_OWN_FACTOR * own, out=probabilities)
    return probabilities


def _entropy(class_weights: np.ndarray) -> float:
    return -float(class_weights @ np.log(class_weights / class_weights.sum()))


class Logistic(SingleOutput, Loss):
    pointwise = staticmethod(losses.logistic)
    n_classes = 2
    at_zero = math.log(2)

    def factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        odds = np.exp(np.minimum(np.maximum(scores[:, 0], -_WIDEST_GAP), _WIDEST_GAP))
        factors = np.empty((len(scores), 2), order="F")
        np.reciprocal(1 + odds, out=factors[:, 1])
        np.multiply(odds, factors[:, 1], out=factors[:, 0])
        return factors

    def steering_factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _tempered(self.factors(scores, y), 1 - y)

    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray:
        return factors[:, :1] * factors[:, 1:]

    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        return self.hessian_diagonal(factors) * changes

    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        return np.diff(np.log(class_weights)), _entropy(class_weights)


class Softmax(Loss):
    pointwise = staticmethod(losses.softmax)
    shift_invariant = is_coupled = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_outputs = n_classes
        self.n_pairs = n_classes * (n_classes - 1) // 2
        self.at_zero = math.log(n_classes)

    @cached_property
    def pairs(self) -> np.ndarray:
        return np.column_stack(np.triu_indices(self.n_classes, 1))

    def factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        odds = scores - scores.max(axis=1, keepdims=True)
        np.exp(np.maximum(odds, -_WIDEST_GAP, out=odds), out=odds)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def steering_factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _tempered(self.factors(scores, y), y)

    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray:
        # 1 - p loses its digits for a confident class, so there the others are summed instead.
        leads = factors > 0.75
        others = (factors * ~leads).sum(axis=1, keepdims=True)
        return factors * np.where(leads, others, 1 - factors)

    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        product = np.empty(factors.T.shape)
        product[:] = changes.T
        losses.softmax_hessian_times(np.ascontiguousarray(factors.T), product)
        return product.T

    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        scores = np.log(class_weights)
        return scores - scores.mean(), _entropy(class_weights)


def cross_entropy(n_classes: int) -> Loss:
    return Logistic() if n_classes == 2 else Softmax(n_classes)


class OneVsRest(Loss):
    """A sum over outputs, each of which sets one class against the rest; two classes have one.

    The factors are each output's curvature, and a last column of ones.
    """

    shift_invariant = False

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.n_outputs = 1 if n_classes == 2 else n_classes
        self.n_pairs = 1 if self.is_quadratic else self.n_outputs

    @abstractmethod
    def curvature(self, margins: np.ndarray) -> np.ndarray:
        """The second derivative, at scores whose sign is turned for the rest."""

    @abstractmethod
    def best_score(self, own: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each output's best constant and its loss there, from the weight on either side."""

    def steering_curvature(self, margins: np.ndarray) -> np.ndarray:
        return self.curvature(margins)

    @cached_property
    def pairs(self) -> np.ndarray:
        return np.column_stack([np.arange(self.n_pairs), np.full(self.n_pairs, self.n_outputs)])

    def factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._factors(self.curvature, scores, y)

    def steering_factors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._factors(self.steering_curvature, scores, y)

    def _factors(
        self, curvature: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        factors = np.ones((len(y), self.n_outputs + 1), order="F")
        is_own = np.arange(self.n_classes)[-self.n_outputs :, None] == y
        factors[:, :-1] = curvature(scores * (2.0 * is_own.T - 1))
        return factors

    def hessian_diagonal(self, factors: np.ndarray) -> np.ndarray:
        return factors[:, :-1].copy(order="F")

    def hessian_times(self, factors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        return factors[:, :-1] * changes

    def best_constant(self, class_weights: np.ndarray) -> tuple[np.ndarray, float]:
        # Summed from both ends, since a subtraction would lose a light rest beside a heavy class.
        before = np.append(0, class_weights[:-1].cumsum())
        after = np.append(class_weights[:0:-1].cumsum()[::-1], 0)
        outputs = slice(-self.n_outputs, None)
        scores, values = self.best_score(class_weights[outputs], (before + after)[outputs])
        return scores, float(values.sum())


class SquaredError(OneVsRest):
    """The targets are one-hot. A single output's are +-1/2, which puts its threshold at 0."""

    pointwise = staticmethod(losses.squared_error)
    is_quadratic = attains_minimum = True
    dispersion = 0.1

    def __init__(self, n_classes: int) -> None:
        super().__init__(n_classes)
        self.at_zero = 1 / 8 if self.n_outputs == 1 else 1 / 2

    @cached_property
    def targets(self) -> np.ndarray:
        """A row for each class."""
        return np.array([[-0.5], [0.5]]) if self.n_outputs == 1 else np.eye(self.n_classes)

    def curvature(self, margins: np.ndarray) -> np.ndarray:
        return np.ones_like(margins)

    def best_score(self, own: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = own / (own + rest)
        return share - (self.n_outputs == 1) / 2, share * rest / 2


class SigmoidSquaredError(OneVsRest):
    """Not convex: the curvature is negative where the error e = sigmoid(-margin) is above 2/3."""

    pointwise = staticmethod(losses.sigmoid_squared_error)
    is_convex = False
    dispersion = 0.1

    def __init__(self, n_classes: int, is_penalised: bool = False) -> None:
        super().__init__(n_classes)
        self.at_zero = self.n_outputs / 8
        self._least_curvature = 0.0 if is_penalised else _LEAST_SIGMOID_CURVATURE

    def curvature(self, margins: np.ndarray) -> np.ndarray:
        error, rest = _both_sigmoids(margins)
        return error * error * rest * (2 - 3 * error)

    def steering_curvature(self, margins: np.ndarray) -> np.ndarray:
        """Gauss and Newton's (e (1 - e))^2, which is the true curvature's mean over the labels."""
        error, rest = _both_sigmoids(margins)
        # On a very wrong row that would fade faster than the gradient, and the step be endless.
        curvature = error * error * rest * np.maximum(rest, 0.01)
        floor = self._least_curvature / (1 + margins * margins)
        return np.where(curvature > NEGLIGIBLE_FACTOR, np.maximum(curvature, floor), 0.0)

    def best_score(self, own: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(own) - np.log(rest), own / (own + rest) * rest / 2


class SquaredHinge(OneVsRest):
    """Preconditioners also count the rows that are outside the margin by less than `overhang`."""

    pointwise = staticmethod(losses.squared_hinge)
    has_edge = attains_minimum = True

    def __init__(self, n_classes: int, overhang: float = 0.0) -> None:
        super().__init__(n_classes)
        self.at_zero, self._overhang = self.n_outputs, overhang

    def curvature(self, margins: np.ndarray) -> np.ndarray:
        return 2.0 * (margins < 1)

    def steering_curvature(self, margins: np.ndarray) -> np.ndarray:
        return 2.0 * (margins < 1 + self._overhang)

    def best_score(self, own: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (own - rest) / (own + rest), 4 * own / (own + rest) * rest


def _both_sigmoids(margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """sigmoid(-margins) and 1 minus that, each to full relative accuracy."""
    odds = np.exp(np.clip(margins, -_WIDEST_GAP / 2, _WIDEST_GAP / 2))
    error = 1 / (1 + odds)
    return error, odds * error
