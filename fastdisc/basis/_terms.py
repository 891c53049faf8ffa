"""A model's terms: the groups of columns that each input column, or each cross, expands to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.frames.frame import Frame
from fastdisc.basis._base import Basis, _told_apart, known_labels, name_of
from fastdisc.basis._calendar import Calendar
from fastdisc.basis._categorical import Categorical
from fastdisc.basis._concat import Concat
from fastdisc.basis._cross import Cross
from fastdisc.basis._embedding import Embedding
from fastdisc.basis._numeric import Bins, Numeric, Spline
from fastdisc.basis._parts import Levels
from fastdisc.basis._row_functions import Function, Gaussian, Polynomial, Threshold
from fastdisc.basis._tabular import Joined

_MOST_NAMES_SHOWN = 12


class _Run(NamedTuple):
    """Neighbouring columns of one term. `inputs` are positions among the basis's inputs."""

    inputs: tuple[int, ...]
    kind: str
    #: For each column, whether it is the 0/1 mark of a level or of a missing cell.
    is_level: np.ndarray


class Terms:
    """The terms of a fit, from its fitted attributes, such as `vars(model)`.

    A term is named after its input column, or "a:b" for a cross, and holds every column of `coef_`
    made from just those inputs. Terms are in the order of their first columns. Without a basis,
    each column is a term. Unnamed inputs are "x0", "x1" and so on.

    Nothing is listed until it is asked for, since sparse X can have millions of columns.
    """

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._basis: Basis | None = attributes.get("basis_")
        self._labels = known_labels(attributes)
        #: The number of columns of `coef_`.
        self.width: int = (
            attributes["n_features_in_"] if self._basis is None else self._basis.n_output_features_
        )

    def __len__(self) -> int:
        return self.width if self._basis is None else len(self.inputs)

    @cached_property
    def names(self) -> list[str]:
        return _told_apart([":".join(map(self._input_name, own)) for own in self.inputs])

    @cached_property
    def column_names(self) -> list[str]:
        if self._basis is None:
            return self.names
        return self._basis.get_feature_names_out().tolist()

    @cached_property
    def inputs(self) -> list[tuple[int, ...]]:
        """For each term, the positions in X of the columns that it reads."""
        if self._basis is None:
            return [(place,) for place in range(self.width)]
        return [runs[0].inputs for runs in self._runs_by_term.values()]

    @cached_property
    def kinds(self) -> list[str]:
        """For each term "number", "categorical", "spline", "bins", "calendar", "embedding",
        "cross", or "function" for any other function of numbers and for a mix of kinds."""
        if self._basis is None:
            return ["number"] * self.width
        kinds = ({run.kind for run in runs} for runs in self._runs_by_term.values())
        return [own.pop() if len(own) == 1 else "function" for own in kinds]

    @cached_property
    def of_column(self) -> np.ndarray:
        """For each column of `coef_`, the number of its term."""
        if self._basis is None:
            return np.arange(self.width)
        number = {key: place for place, key in enumerate(self._runs_by_term)}
        numbers = [number[frozenset(run.inputs)] for run in self._runs]
        return np.repeat(numbers, [len(run.is_level) for run in self._runs])

    @cached_property
    def columns(self) -> list[np.ndarray]:
        """For each term, its columns of `coef_`, in rising order."""
        order = self.of_column.argsort(kind="stable")
        return np.split(order, np.bincount(self.of_column).cumsum()[:-1])

    @cached_property
    def is_level(self) -> np.ndarray:
        """For each column of `coef_`, whether it marks a level or a missing cell with 0 or 1."""
        if self._basis is None:
            return np.zeros(self.width, bool)
        return np.concatenate([run.is_level for run in self._runs])

    def find(self, name: Any, owner: str, prefers_column: bool = False) -> np.ndarray:
        """The columns of `coef_` that a term's or a column's name stands for.

        "age" can name both a column and the term that also holds "age is missing". It is then the
        term, unless `prefers_column`. `owner` is the argument to blame for an unknown name.
        """
        name = name_of(name)
        is_term = name in self._term_numbers
        if (prefers_column or not is_term) and name in self._column_numbers:
            return np.array([self._column_numbers[name]])
        if is_term:
            return self.columns[self._term_numbers[name]]
        if name in self._names_without_columns:
            return np.empty(0, np.intp)
        near = get_close_matches(name, self.names[:10_000] + self.column_names[:10_000], 1)
        more = ", ..." * (len(self) > _MOST_NAMES_SHOWN)
        raise ValueError(
            f"{owner} names {name!r}, which is no term or column of the model. "
            + (f"Did you mean {near[0]!r}? " if near else "")
            + f"The terms are {', '.join(map(repr, self.names[:_MOST_NAMES_SHOWN]))}{more}."
        )

    def _input_name(self, place: int) -> str:
        return name_of(place if self._labels is None else self._labels[place])

    @property
    def _names_without_columns(self) -> set[str]:
        """Such as a category whose only level is its reference."""
        runs = () if self._basis is None else _runs_of(self._basis)
        return {
            ":".join(map(self._input_name, run.inputs)) for run in runs if not run.is_level.size
        }

    @cached_property
    def _term_numbers(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _column_numbers(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.column_names)}

    @cached_property
    def _runs(self) -> list[_Run]:
        assert self._basis is not None
        return [run for run in _runs_of(self._basis) if len(run.is_level)]

    @cached_property
    def _runs_by_term(self) -> dict[frozenset[int], list[_Run]]:
        found: dict[frozenset[int], list[_Run]] = {}
        for run in self._runs:
            found.setdefault(frozenset(run.inputs), []).append(run)
        return found


def _runs_of(basis: Basis) -> Iterator[_Run]:
    places = basis.columns_.tolist()
    for run in _runs_among_chosen(basis):
        yield run._replace(inputs=tuple(dict.fromkeys(places[j] for j in run.inputs)))


def _runs_among_chosen(basis: Basis) -> Iterator[_Run]:
    """In the order of the basis's columns. Their inputs are positions in its `columns_`."""
    n_chosen, width = len(basis.columns_), basis.n_output_features_
    if isinstance(basis, Joined | Concat):
        for member in basis.bases_:
            yield from _runs_of(member)
    elif isinstance(basis, Cross):
        inputs = [j for member in basis.bases_ for run in _runs_of(member) for j in run.inputs]
        parts = basis._parts(Frame.without_rows(basis.n_features_in_))
        marks = [isinstance(part, Levels) and part.factors is None for part in parts]
        yield _Run(tuple(inputs), "cross", np.repeat(marks, [part.width for part in parts]))
    elif isinstance(basis, Polynomial):
        choose = combinations if basis.interaction_only else combinations_with_replacement
        for degree in range(1, basis.degree + 1):
            for factors in choose(range(n_chosen), degree):
                kind = "cross" if len({*factors}) > 1 else "function" if degree > 1 else "number"
                yield _Run(factors, kind, _marks(1, 0))
    elif _mixes_inputs(basis):
        yield _Run(tuple(range(n_chosen)), "function", _marks(width, 0))
    else:
        for j in range(n_chosen):
            yield _Run((j,), *_kind_and_marks(basis, j))


def _mixes_inputs(basis: Basis) -> bool:
    return (
        isinstance(basis, Function)
        or (isinstance(basis, Gaussian) and np.ndim(basis.centers) == 2)
        or (isinstance(basis, Threshold) and basis.directions is not None)
    )


def _kind_and_marks(basis: Basis, j: int) -> tuple[str, np.ndarray]:
    """For the j-th chosen column of a basis that expands each on its own."""
    if isinstance(basis, Spline):
        return "spline", _marks(basis._count(basis.knots_[j]), basis.had_missing_[j])
    if isinstance(basis, Numeric):
        return "number", _marks(1, basis.had_missing_[j])
    if isinstance(basis, Embedding):
        return "embedding", _marks(len(basis.means_[j]), basis.had_missing_[j])
    if isinstance(basis, Categorical):
        return "categorical", _marks(0, len(basis.levels_[j]) + basis.has_other_[j])
    if isinstance(basis, Bins):
        return "bins", _marks(0, len(basis.levels_[j]))
    if isinstance(basis, Calendar):
        n_levels = basis.had_missing_[j] + sum(map(len, basis.levels_[j].values()))
        return "calendar", _marks(basis.means_[j] is not None, n_levels)
    return "function", _marks(basis.n_output_features_ // len(basis.columns_), 0)


def _marks(n_numbers: int, n_levels: int) -> np.ndarray:
    return np.arange(int(n_numbers) + int(n_levels)) >= n_numbers
