"""Functions of a row's numbers. They use only `columns`: positions, names, a slice or a mask."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, combinations_with_replacement
from numbers import Integral
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastdisc._kernels.deferred import Deferred
from fastdisc._rows.expanded import OutsideDomain
from fastdisc._rows.targets import read_only
from fastdisc.basis._numerical import Numerical

fill_monomials = Deferred("monomials:fill_monomials")

_HIGHEST_DEGREE = 1000


def _numbers(name: str, value: Any, most_dimensions: int) -> np.ndarray:
    try:
        numbers = np.asarray(value)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    is_real = numbers.size and numbers.dtype.kind in "biuf"
    if not (is_real and numbers.ndim <= most_dimensions and np.isfinite(numbers).all()):
        wanted = ("", " or a list of them", ", or a list or a table of them")[most_dimensions]
        raise ValueError(f"{name} must be a finite number{wanted}, got {value!r}.")
    return np.array(numbers, dtype=float, ndmin=1)


def _check_row_length(name: str, table: np.ndarray, probe: np.ndarray) -> None:
    if table.shape[1] != probe.shape[1]:
        raise ValueError(
            f"Each row of {name} has {table.shape[1]} values, but the basis is given "
            f"{probe.shape[1]} columns."
        )


def _finite(values: np.ndarray, cause: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise OutsideDomain(cause, int(np.isfinite(values).all(axis=1).argmin()))
    return values


class Polynomial(Numerical):
    """Every monomial of degree 1 to `degree`, in scikit-learn's order and without a constant.

    Parameters
    ----------
    degree : int, default=2
        The highest degree. d columns give ``comb(d + degree, degree) - 1`` monomials.
    interaction_only : bool, default=False
        Keep only the monomials without a repeated column.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(
        self, degree: int = 2, *, interaction_only: bool = False, columns: Any = None
    ) -> None:
        self.degree = degree
        self.interaction_only = interaction_only
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        if not (isinstance(self.degree, Integral) and 1 <= self.degree <= _HIGHEST_DEGREE):
            raise ValueError(f"degree must be an integer from 1 to 1000, got {self.degree!r}.")
        if not isinstance(self.interaction_only, bool | np.bool_):
            raise ValueError(
                f"interaction_only must be True or False, got {self.interaction_only!r}."
            )
        width, degree = probe.shape[1], int(self.degree)
        if self.interaction_only:
            return sum(math.comb(width, k) for k in range(1, degree + 1))
        return math.comb(width + degree, degree) - 1

    def _expand(self, X: np.ndarray) -> np.ndarray:
        self._check_width(self._width(X, None))
        out = np.empty((len(X), self.n_output_features_))
        fill_monomials(X, _runs(X.shape[1], self.degree, bool(self.interaction_only)), out)
        is_safe = max(X.max(), -X.min()) < 1e300 ** (1 / self.degree)
        return out if is_safe else _finite(out, f"A monomial of degree {self.degree} overflows")

    def _names(self, names: list[str]) -> list[str]:
        choose = combinations if self.interaction_only else combinations_with_replacement
        return [
            " ".join(names[j] + f"^{power}" * (power > 1) for j, power in Counter(factors).items())
            for degree in range(1, self.degree + 1)
            for factors in choose(range(len(names)), degree)
        ]


@lru_cache(maxsize=8)
def _runs(width: int, degree: int, is_distinct: bool) -> np.ndarray:
    """Column j times those monomials of the degree below whose first column is j or later."""
    firsts, runs = np.arange(width + 1), [np.empty((0, 3), int)]
    for _ in range(1, degree):
        starts = firsts[1:] if is_distinct else firsts[:-1]
        runs.append(np.column_stack([np.arange(width), starts, firsts[-1] - starts]))
        firsts = firsts[-1] + np.append(0, np.cumsum(runs[-1][:, 2]))
    return read_only(np.concatenate(runs).astype(np.uintp))


class Gaussian(Numerical):
    """Bumps ``exp(-|x - centre|^2 / width)``.

    Parameters
    ----------
    centers : array
        A table has a row for each bump, over all the chosen columns. A flat list puts a bump at
        each of its values on each column alone.
    width : float, default=1.0
        The squared distance at which a bump falls to 1/e.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(self, centers: Any, width: float = 1.0, *, columns: Any = None) -> None:
        self.centers = centers
        self.width = width
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        centres = _numbers("centers", self.centers, 2)
        if _numbers("width", self.width, 0)[0] <= 0:
            raise ValueError(f"width must be above 0, got {self.width!r}.")
        if centres.ndim == 1:
            return probe.shape[1] * len(centres)
        _check_row_length("centers", centres, probe)
        return len(centres)

    def _expand(self, X: np.ndarray) -> np.ndarray:
        centres = np.array(self.centers, dtype=float, ndmin=1)
        if centres.ndim == 1:
            squares = np.square(X[:, :, None] - centres).reshape(len(X), -1)
        else:
            squares = cdist(X, centres, "sqeuclidean")
        squares /= -float(self.width)
        return np.exp(squares, out=squares)

    def _names(self, names: list[str]) -> list[str]:
        if np.ndim(self.centers) == 2:
            return [f"gaussian{k}" for k in range(len(self.centers))]
        return [f"gaussian({name}, {m})" for name in names for m in np.ravel(self.centers)]


class Sine(Numerical):
    """``sin(frequency * x)`` for each column, and each frequency if there are several.

    Parameters
    ----------
    frequency : float or list of float, default=1.0
        In radians for each unit of x.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(self, frequency: Any = 1.0, *, columns: Any = None) -> None:
        self.frequency = frequency
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        return probe.shape[1] * len(_numbers("frequency", self.frequency, 1))

    def _expand(self, X: np.ndarray) -> np.ndarray:
        angles = (X[:, :, None] * np.ravel(self.frequency)).reshape(len(X), -1)
        return np.sin(_finite(angles, "The sine's angle overflows"), out=angles)

    def _names(self, names: list[str]) -> list[str]:
        factors = ["" if f == 1 else f"{f} " for f in np.ravel(self.frequency)]
        return [f"sin({factor}{name})" for name in names for factor in factors]


class Log(Numerical):
    """``log(x + offset)`` for each column.

    Parameters
    ----------
    offset : float, default=0.0
        Added first. The sum must be positive.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(self, offset: float = 0.0, *, columns: Any = None) -> None:
        self.offset = offset
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        _numbers("offset", self.offset, 0)
        return probe.shape[1]

    def _expand(self, X: np.ndarray) -> np.ndarray:
        shifted = X + self.offset
        if shifted.min() <= 0:
            row, column = np.argwhere(shifted <= 0)[0]
            cause = (
                f"Log needs values above {0 - float(self.offset):g}, but X holds {X[row, column]:g}"
            )
            raise OutsideDomain(cause, row, column)
        return _finite(np.log(shifted, out=shifted), "The logarithm's argument overflows")

    def _names(self, names: list[str]) -> list[str]:
        return [f"log({name} + {self.offset})" if self.offset else f"log({name})" for name in names]


class Threshold(Numerical):
    """Steps: ``x > c`` for each column and each threshold c, as 0 or 1.

    Parameters
    ----------
    thresholds : float or list of float, default=0.0
        The values c.
    directions : table, optional
        With it, step k is ``directions[k] @ x > thresholds[k]`` instead.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(
        self, thresholds: Any = 0.0, directions: Any = None, *, columns: Any = None
    ) -> None:
        self.thresholds = thresholds
        self.directions = directions
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        count = len(_numbers("thresholds", self.thresholds, 1))
        if self.directions is None:
            return probe.shape[1] * count
        directions = np.atleast_2d(_numbers("directions", self.directions, 2))
        _check_row_length("directions", directions, probe)
        if count not in (1, len(directions)):
            raise ValueError(f"There are {count} thresholds for {len(directions)} directions.")
        return len(directions)

    def _expand(self, X: np.ndarray) -> np.ndarray:
        if self.directions is None:
            values = X[:, :, None]
        else:  # unlike BLAS, einsum rounds a row alike in any block
            values = np.einsum("ij,kj->ik", X, np.array(self.directions, dtype=float, ndmin=2))
            _finite(values, "The product with a direction overflows")
        return (values > np.ravel(self.thresholds)).reshape(len(X), -1).astype(float)

    def _names(self, names: list[str]) -> list[str]:
        if self.directions is None:
            return [f"{name} > {c}" for name in names for c in np.ravel(self.thresholds)]
        thresholds = np.broadcast_to(self.thresholds, self.n_output_features_)
        return [f"direction{k} > {c}" for k, c in enumerate(thresholds)]


class Function(Numerical):
    """Your own function of a row's numbers. `save` refuses it, since model files hold no code.

    Parameters
    ----------
    f : callable
        Takes a read-only float64 array of some rows, and returns a row or a number for each. It is
        called on every pass, from several threads, so it must treat each row on its own:
        subtracting ``rows.mean(axis=0)`` would give each block a different basis.
    names : list of str, optional
        The names of the columns that `f` makes.
    columns : names, positions, a slice or a mask, optional
        The columns of X to use; by default all. The others are dropped, and not checked.
    """

    def __init__(
        self, f: Callable[[np.ndarray], Any], *, names: Any = None, columns: Any = None
    ) -> None:
        self.f = f
        self.names = names
        self.columns = columns

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        if not callable(self.f):
            raise ValueError(f"f must be a function of an array of rows, got {self.f!r}.")
        width = self._call(probe).shape[1]
        if self.names is not None and np.shape(self.names) != (width,):
            raise ValueError(f"names must list f's {width} column(s), got {self.names!r}.")
        return width

    def _call(self, X: np.ndarray) -> np.ndarray:
        values = np.asarray(self.f(X))
        if (
            values.shape[:1] != (len(X),)
            or values.ndim > 2
            or values.dtype.kind not in "biuf"
            or values.shape[1:] == (0,)
        ):
            raise ValueError(
                f"f must give real numbers for each of {len(X)} rows, but gave the shape "
                f"{values.shape} and the type {values.dtype}."
            )
        return np.require(values if values.ndim == 2 else values[:, None], float, ["C", "A"])

    def _expand(self, X: np.ndarray) -> np.ndarray:
        return _finite(self._call(X), "The basis function gave NaN or infinity")

    def _names(self, names: list[str]) -> list[str]:
        own = [f"f{k}" for k in range(self.n_output_features_)]
        return own if self.names is None else list(map(str, self.names))
