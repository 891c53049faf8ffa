"""Interactions: the product of every column of one basis with every column of another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from fastdisc._rows.containers import names_and_labels
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis._base import Basis, Training, known_labels, positions_of
from fastdisc.basis._parts import Levels, Numbers, Part, check_parts_fit
from fastdisc.basis._questions import Learning, Weight, ask, together
from fastdisc.basis._table import kind_of_basis
from fastdisc.basis._tabular import is_rising, names_of, parts_of

_MOST_PARTS = 100_000
#: Given each row's key for a pair of levels, or -1, the rising keys that have a column.
_Seen = Callable[[np.ndarray], np.ndarray]
#: Rising keys for each pair of categories, and whether the cross adds up to the intercept.
_Found = tuple[list[np.ndarray], bool]


class Cross(Basis):
    """The interaction of two or more bases or columns. A column is read as `Table` would read it.

    Categories cross to a column for each combination seen in training; any other adds nothing to
    the score. A number crossed with a category has a slope for each level.

    Parameters
    ----------
    bases : list of bases or column names
        The members. Their product may have at most 100,000 values a row.

    Attributes
    ----------
    bases_ : list
        The fitted members.
    combinations_ : list of arrays
        For each two categories that are crossed, the pairs of their columns (a, b) that were seen,
        as a * (the columns of the second) + b.
    """

    columns = None

    def __init__(self, bases: Sequence[Any]) -> None:
        self.bases = bases

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        is_list = isinstance(self.bases, list | tuple) and len(self.bases) > 1
        if not is_list or not all(isinstance(each, Basis | str | Integral) for each in self.bases):
            raise ValueError(
                f"Cross takes a list of 2 or more bases or columns, got {self.bases!r}."
            )
        # A member's reference would leave out all its combinations, which nothing else spans.
        plain = training._replace(needs_reference=False)
        members = yield from together(_member(m, frame)._fitting(frame, plain) for m in self.bases)
        yield from self._cross(members, frame, training)

    @classmethod
    def _of(cls, members: list[Basis], frame: Frame, training: Training) -> Learning[Cross]:
        """Of members that are fitted already."""
        cross = cls(list(map(clone, members)))
        draft = cross._draft(len(frame), {})
        yield from draft._cross(members, frame, training)
        return cross._adopt(draft, draft._width_of_parts())

    def _cross(self, members: list[Basis], frame: Frame, training: Training) -> Learning[None]:
        """A pass for each member after the first, as its keys number the combinations so far."""
        _count_parts([parts_of([basis], Frame.without_rows(len(frame))) for basis in members])
        self.bases_, self.combinations_ = members, list[np.ndarray]()
        for count in range(2, len(members) + 1):
            work = partial(_combinations, members[:count], self.combinations_, list(frame.labels))
            found, sums_to_one = yield from ask(work, _merged)
            self.combinations_ = [*self.combinations_, *found]
        labels = [frame.labels[place] for basis in members for place in basis.columns_]
        if sums_to_one and training.has_reference(*labels):
            self.combinations_[-1] = self.combinations_[-1][1:]

    def _is_sound(self) -> bool:
        return all(is_rising(np.append(-1, keys)) for keys in self.combinations_)

    def _parts(self, frame: Frame) -> list[Part]:
        known = iter(self.combinations_)
        return _crossed(self.bases_, frame, lambda _: next(known))

    def _names(self, names: list[str]) -> list[str]:
        empty, known = Frame.without_rows(len(names)), iter(self.combinations_)

        def by_part(basis: Basis) -> list[tuple[bool, list[str]]]:
            own, parts = iter(names_of([basis], names)), parts_of([basis], empty)
            return [(isinstance(p, Levels), [next(own) for _ in range(p.width)]) for p in parts]

        def times(a: tuple[bool, list[str]], b: tuple[bool, list[str]]) -> tuple[bool, list[str]]:
            keys = next(known).tolist() if a[0] and b[0] else range(len(a[1]) * len(b[1]))
            pairs = (divmod(key, len(b[1])) for key in keys)
            return a[0] or b[0], [f"{a[1][i]}:{b[1][j]}" for i, j in pairs]

        found, *others = map(by_part, self.bases_)
        for other in others:
            found = [times(a, b) for a, b in product(found, other)]
        return [name for _, own in found for name in own]


def _count_parts(members: list[list[Part]]) -> int:
    if (count := math.prod(map(len, members))) > _MOST_PARTS:
        raise ValueError(
            f"The cross gives each row {count:,} values, but may give {_MOST_PARTS:,}."
        )
    return count


def _crossed(bases: list[Basis], frame: Frame, seen: _Seen) -> list[Part]:
    parts, *others = members = [parts_of([basis], frame) for basis in bases]
    check_parts_fit("The cross", _count_parts(members), frame.n_rows)
    for other in others:
        parts = [_times(a, b, frame.n_rows, seen) for a, b in product(parts, other)]
    return parts


def _combinations(
    bases: list[Basis], known: list[np.ndarray], labels: list[Any], frame: Frame, weight: Weight
) -> _Found:
    """Those that the last basis adds to the `known` ones."""
    earlier, found = iter(known), []

    def seen(keys: np.ndarray) -> np.ndarray:
        if (own := next(earlier, None)) is None:
            counts = keys >= 0 if weight is None else (keys >= 0) & (weight > 0)
            found.append(own := np.unique(keys[counts]))
        return own

    parts = _crossed(bases, frame.matching(labels), seen)
    return found, len(parts) == 1 and _sums_to_one(parts[0], weight)


def _merged(earlier: _Found, later: _Found) -> _Found:
    return list(map(np.union1d, earlier[0], later[0])), earlier[1] and later[1]


def _sums_to_one(part: Part, weight: np.ndarray | None) -> bool:
    """Whether its columns add up to the intercept's."""
    if isinstance(part, Numbers) or part.factors is not None:
        return False
    is_set = part.places[part.codes] >= 0
    return bool((is_set if weight is None else is_set[weight > 0]).all())


def _member(member: Any, frame: Frame) -> Basis:
    if isinstance(member, Basis):
        return clone(member)
    (place,) = positions_of([member], len(frame), known_labels(names_and_labels(frame))).tolist()
    return kind_of_basis(frame[place])([place])


def _times(a: Part, b: Part, n_rows: int, seen: _Seen) -> Part:
    factors = [
        p.factors if isinstance(p, Levels) else p.dense(n_rows).astype(float) for p in (a, b)
    ]
    present = [own for own in factors if own is not None]
    values: Any = math.prod(present) if present else None
    if present and not (is_finite := np.isfinite(values)).all():
        raise ValueError(
            f"A cross's product overflows at row {is_finite.argmin()}, counting from 0."
        )
    if isinstance(a, Numbers):
        return Numbers(values) if isinstance(b, Numbers) else b._replace(factors=values)
    if isinstance(b, Numbers):
        return a._replace(factors=values)
    left, right = a.places[a.codes].astype(np.int64), b.places[b.codes]
    keys = np.where((left < 0) | (right < 0), -1, left * b.width + right)
    distinct, codes = np.unique(keys, return_inverse=True)
    places = (known := seen(keys)).searchsorted(distinct)
    places[np.append(known, -2)[places] != distinct] = -1
    return Levels(codes, places, len(known), values)
