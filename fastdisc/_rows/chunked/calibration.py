"""A sample of a table's rows whose Hessian is close to that of them all.

A uniform sample would miss most rare levels, so a row's chance rises with the rarity of its
levels, its weight and the size of its numbers. Its weight is first divided by that chance, and then
raked: scaled, for one category after another, to give each level the weight that it has in the
whole table. Whole rows are weighted, so levels that nest in the table still nest exactly.
"""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

import numpy as np

from fastdisc._rows.chunked.chunks import Chunk
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block

# With 1, every level would get as many rows. Less gives some more to the frequent ones, whose
# errors count for more.
_RARITY_POWER = 0.7
#: The share of the sample that is drawn by its numbers, and otherwise evenly.
_NUMBERS_SHARE = 0.1
_SWEEPS = 2
# Strays of each kind are to weigh this share of the other rows, but their chance rises only so far.
_STRAYS_SHARE, _MOST_FOR_A_STRAY = 0.25, 6
# Nesting is sought in so many rows, and among so many categories, those with the most levels.
_ROWS_FOR_NESTING, _MOST_NESTING = 50_000, 24


def _codes(rows: MemoryRows) -> np.ndarray:
    """A column for each category. The number of columns stands for no level."""
    X = rows.whole().entries()
    codes = X.indices.reshape(-1, X.stride)
    return codes if len(X.rows) == len(codes) else codes[X.rows]


def level_counts(rows: MemoryRows, is_weighted: bool = False) -> np.ndarray:
    """For each column, and last for none, the rows that set it; or their weight."""
    codes, weight = _codes(rows), rows.targets.weight if is_weighted else None
    weights = None if weight is None else weight.repeat(codes.shape[1])
    return np.bincount(codes.ravel(), weights, rows.n_columns + 1).astype(float)


class Drawing:
    """Picks at most about `count` of the `n_rows`, a chunk at a time.

    By independent draws, some levels would get hardly a row. So a row adds its chance to an account
    of its rarest level, and is picked if that passes a whole number: a systematic sample.
    """

    def __init__(self, counts: np.ndarray, count: int, n_rows: int, seed: int) -> None:
        self._share, self._seed, self._next_start = count / n_rows, seed, -1
        self.recount(counts)

    def recount(self, counts: np.ndarray) -> None:
        """The `level_counts` to go by, which may be those of more rows or of fewer."""
        rarity = np.maximum(counts, 1) ** -_RARITY_POWER
        rarity[-1] = 0
        self._rarity = rarity * counts.sum() / max(rarity @ counts, 1e-300)

    def rarity_of(self, rows: MemoryRows) -> np.ndarray:
        """The mean rarity of each row's levels. Over the counted rows, its own mean is 1."""
        rarity: np.ndarray = self._rarity[_codes(rows)].mean(axis=1)
        return rarity

    def __call__(self, rows: MemoryRows, places: range) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are picked and their chances. `places` are those of their chunk."""
        if self._share >= 1 or not rows.n_rows:
            return np.arange(rows.n_rows), np.ones(rows.n_rows)
        if places.start != self._next_start:  # on a cluster, each block has its own accounts
            rng = np.random.default_rng([self._seed, places.start])
            self._accounts = rng.random(len(self._rarity))
            self._nested = _nearly_nested(_codes(rows)[:_ROWS_FOR_NESTING], len(self._rarity))
        self._next_start = places.stop
        chances, rarest = rows.map(self._chances_and_rarest).T
        chances = np.minimum(chances * self._for_strays(_codes(rows)), 1)
        order = rarest.argsort(kind="stable")
        levels, sums = rarest[order].astype(np.intp), np.append(0, chances[order].cumsum())
        firsts = np.flatnonzero(np.diff(levels, prepend=-1))
        lengths = np.diff(firsts, append=len(levels))
        base = (self._accounts[levels[firsts]] - sums[firsts]).repeat(lengths)
        before, after = base + sums[:-1], base + sums[1:]
        self._accounts[levels[firsts]] = after[firsts + lengths - 1] % 1
        picked = np.sort(order[np.floor(after) > np.floor(before)])
        return picked, chances[picked]

    def _for_strays(self, codes: np.ndarray) -> np.ndarray:
        """Where an item nearly always has one brand, only its other rows tell the two apart."""
        factors, usual = np.ones(len(codes)), np.empty(len(self._rarity), codes.dtype)
        for inner, outer, factor in self._nested:
            usual[levels := codes[:, inner].astype(np.intp)] = codes[:, outer]
            is_stray = usual[levels] != codes[:, outer]
            factors[is_stray] = np.maximum(factors[is_stray], factor)
        return factors / factors.mean()

    def _chances_and_rarest(self, block: Block) -> np.ndarray:
        X = block.X.entries()
        codes, numbers = X.indices.reshape(-1, X.stride)[X.rows], X.numbers[X.rows]
        rarity, squares = self._rarity[codes], np.square(numbers - numbers.mean(axis=0))
        squares = np.nan_to_num(squares / squares.mean(axis=0))
        of_numbers = (1 + squares.sum(axis=1)) / (1 + squares.shape[1])
        both = (1 - _NUMBERS_SHARE) * rarity.mean(axis=1) + _NUMBERS_SHARE * of_numbers
        both *= (1 + block.weight / (block.weight.mean() or 1)) / 2
        rarest = codes[np.arange(len(codes)), rarity.argmax(axis=1)]
        return np.column_stack([self._share * both, rarest])


def _nearly_nested(codes: np.ndarray, n_codes: int) -> list[tuple[int, int, float]]:
    """The pairs of categories whose first nearly decides the second, and a factor for strays."""
    found, (known, others) = [], np.array_split(codes.astype(np.intp), 2)
    n_levels = np.array([len(np.unique(own)) for own in known.T])
    for inner, outer in permutations(np.argsort(-n_levels)[:_MOST_NESTING].tolist(), 2):
        if n_levels[inner] <= n_levels[outer]:
            continue
        usual = np.full(n_codes, -1)
        usual[known[:, inner]] = known[:, outer]
        expected = usual[others[:, inner]]
        differs = (expected != others[:, outer])[expected >= 0]
        if 0 < (count := differs.sum()) < _STRAYS_SHARE * len(differs):
            factor = min(_STRAYS_SHARE * len(differs) / count, _MOST_FOR_A_STRAY)
            found.append((inner, outer, factor))
    return found


class Picks(NamedTuple):
    """A sample before it is raked. Those of adjacent chunks can be `merged`."""

    chunks: list[Chunk]
    chances: list[np.ndarray]
    #: The weighted `level_counts` of all the rows, picked or not.
    totals: np.ndarray


def raked(
    sample: MemoryRows, factors: np.ndarray, totals: np.ndarray
) -> tuple[MemoryRows, np.ndarray]:
    """The sample with its weights multiplied, and the `totals` of the levels that it lacks."""
    codes, weight, absent = _codes(sample), sample.targets.weight, totals.copy()
    targets = totals.copy()
    for _ in range(_SWEEPS):
        for levels in codes.T:
            levels = levels.astype(np.intp)
            found = np.bincount(
                levels, factors if weight is None else factors * weight, len(totals)
            )
            targets[-1] = found[-1]  # every category shares the code for no level
            factors *= np.divide(targets, found, out=np.ones(len(found)), where=found > 0)[levels]
            absent[found > 0] = 0
    return sample.select(np.arange(sample.n_rows), factors), absent[:-1]
