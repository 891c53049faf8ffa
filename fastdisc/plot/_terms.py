"""What a term's columns are at each value of its input: on a grid of numbers, or at each level."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdisc._rows.containers import as_frame
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import is_batched, is_dask
from fastdisc.basis import Bins, Categorical, Concat, Spline
from fastdisc.basis._base import Basis, known_labels
from fastdisc.basis._levels import level_name
from fastdisc.basis._tabular import Joined
from fastdisc.basis._terms import Terms


def _members(basis: Basis, places: np.ndarray) -> Iterator[tuple[Basis, list[int]]]:
    """The bases that stand side by side in the model, and the positions in X that each reads."""
    if isinstance(basis, Joined | Concat):
        for member in basis.bases_:
            yield from _members(member, places[basis.columns_])
    else:
        yield basis, places[basis.columns_].tolist()


def _members_of(model: Any, columns: np.ndarray) -> Iterator[tuple[Any, list[int], np.ndarray]]:
    """Those that give some of `columns`, and which of their own columns these are."""
    if not hasattr(model, "basis_"):
        return
    start = 0
    for member, inputs in _members(model.basis_, np.arange(model.n_features_in_)):
        end = start + member.n_output_features_
        if len(own := columns[(start <= columns) & (columns < end)]):
            yield member, inputs, own - start
        start = end


def expanded(model: Any, terms: Terms, term: int, values: np.ndarray) -> np.ndarray:
    """The columns of a term of one number, at these values."""
    parts = []
    with Pool(1) as pool:
        for member, _, own in _members_of(model, terms.columns[term]):
            cells = np.broadcast_to(values[:, None], (len(values), member.n_features_in_))
            storage = Basis._storage(member, Frame.of_array(cells, ()), pool)
            parts.append(MemoryRows(storage, pool).read(slice(0, len(values))).dense()[:, own])
    return np.hstack(parts) if parts else values[:, None]


def values_of(model: Any, terms: Terms, term: int, X: Any) -> np.ndarray:
    """Values that span a term's number: those in X, or else its spline's knots."""
    (place,) = terms.inputs[term]
    if X is not None and not is_dask(X):
        batches = (batch.X for batch in X) if is_batched(X) else [X]
        values = np.concatenate([[], *(_column(model, own, place) for own in batches)])
        if np.isfinite(values).any():
            return values[np.isfinite(values)]
    for member, inputs, _ in _members_of(model, terms.columns[term]):
        if isinstance(member, Spline):
            return member.knots_[inputs.index(place)]
    raise ValueError(
        f"The curve of {terms.names[term]!r} needs X, in memory or as a stream, for its range."
    )


def _column(model: Any, X: Any, place: int) -> np.ndarray:
    if hasattr(X, "tocsc"):
        return np.ravel(X.tocsc()[:, [place]].toarray())
    return np.asarray(as_frame(X, True, known_labels(vars(model)))[place].numbers, float)


def has_levels(model: Any, terms: Terms, term: int) -> bool:
    """Whether a number is also a category, and so has an effect only at the values seen."""
    return any(isinstance(own[0], Categorical) for own in _members_of(model, terms.columns[term]))


def reference_of(model: Any, terms: Terms, term: int) -> str | None:
    """The name of the level that has no column, if there is one."""
    name, place = terms.names[term], terms.inputs[term][0]
    for member, inputs, _ in _members_of(model, terms.columns[term]):
        if isinstance(member, Categorical) and (own := member.references_[inputs.index(place)]):
            return level_name(name, own[0])
        if isinstance(member, Bins) and 0 not in member.levels_[j := inputs.index(place)]:
            return level_name(name, f"(-inf, {[*member.edges_[j], np.inf][0]:.10g}]")
    return None
