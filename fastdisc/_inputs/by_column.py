"""`penalty_factor` and `bounds`, from arrays or from dicts by name, as arrays over the columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastdisc._objectives.penalty import Bounds
from fastdisc.basis._base import name_of
from fastdisc.basis._terms import Terms


def factors_of(given: Any, terms: Terms) -> np.ndarray | None:
    """None if they are all 1."""
    if given is None:
        return None
    factors = np.ones(terms.width)
    for name, columns, value in _entries(given, terms, "penalty_factor", prefers_column=False):
        own = _numbers(value, name, factors[columns].shape, np.nan)
        if len(bad := own[~((own >= 0) & (own < np.inf))]):
            advice = " To hold a coefficient at 0, use bounds." * bool(bad[0] > 0)
            raise ValueError(f"{name} must be finite and not negative, got {bad[0]}.{advice}")
        factors[columns] = own
    return None if (factors == 1).all() else factors


def bounds_of(given: Any, terms: Terms, n_outputs: int) -> Bounds | None:
    """None if they are all open."""
    if given is None:
        return None
    lower, upper = (np.full((terms.width, n_outputs), end) for end in (-np.inf, np.inf))
    for name, columns, pair in _entries(given, terms, "bounds", prefers_column=True):
        if not (isinstance(pair, tuple | list | np.ndarray) and _length(pair) == 2):
            raise ValueError(f"{name} must be (lower, upper), with None for no bound: {pair!r}.")
        shape = lower[columns].T.shape
        lower[columns] = _numbers(pair[0], f"The lower side of {name}", shape, -np.inf).T
        upper[columns] = _numbers(pair[1], f"The upper side of {name}", shape, np.inf).T
    is_sound = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    for column, output in np.argwhere(~is_sound)[:1]:
        low, high = lower[column, output], upper[column, output]
        cause = "are crossed" if low > high else "leave no finite value"
        raise ValueError(
            f"The bounds of {terms.column_names[column]!r} {cause}: lower is {low}, and upper is "
            f"{high}. Each must be a number, or None for no bound, with lower <= upper."
        )
    return bounds if (bounds := Bounds(lower, upper)).is_closed.any() else None


def exempt_names(penalty_factor: Any) -> frozenset[str] | bool:
    """Those whose factor is 0, or True for all. It is asked before the columns are known."""
    if np.isscalar(penalty_factor):
        return bool(penalty_factor == 0)
    pairs = penalty_factor.items() if _is_by_name(penalty_factor) else ()
    return frozenset(name_of(key) for key, own in pairs if np.isscalar(own) and own == 0) or False


def _is_by_name(given: Any) -> bool:
    is_named_series = hasattr(given, "iloc") and given.ndim == 1 and given.index.dtype.kind == "O"
    return isinstance(given, Mapping) or is_named_series


def _length(pair: Any) -> int:
    return len(pair) if getattr(pair, "ndim", 1) else 0


def _entries(
    given: Any, terms: Terms, owner: str, prefers_column: bool
) -> Iterator[tuple[str, slice | np.ndarray, Any]]:
    """Each value with its columns. A column comes after its term, so that its own value holds."""
    if not _is_by_name(given):
        yield owner, slice(None), given
        return
    found = [
        (f"{owner}[{key!r}]", terms.find(key, owner, prefers_column), value)
        for key, value in given.items()
    ]
    yield from sorted(found, key=lambda entry: -len(entry[1]))


def _numbers(value: Any, name: str, shape: tuple[int, ...], for_none: float) -> np.ndarray:
    """A number serves every column, and a value for each column serves every class."""
    try:
        cells = np.asarray(value)
        if cells.dtype.kind == "O":
            cells = np.array(np.where(np.equal(cells, np.array(None)), for_none, cells).tolist())
        if cells.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or an array of numbers: {value!r}.") from None
    if cells.shape not in ((), shape[-1:], shape, (*shape[:-1], 1)[: 2 * (len(shape) > 1)]):
        raise ValueError(
            f"{name} has the shape {cells.shape}, but is for {shape[-1]:,} columns of coef_. Give "
            "one number, a number for each of them, or a dict by name."
        )
    return np.broadcast_to(cells.astype(float), shape)
