"""The one interface through which objectives and solvers reach rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from operator import iadd
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.targets import Targets, read_only

if TYPE_CHECKING:
    from fastdisc._rows.device.device import Device
    from fastdisc._rows.device.source import DeviceRows
    from fastdisc._rows.memory import MemoryRows

Sums = TypeVar("Sums", bound=tuple[Any, ...])
State = TypeVar("State")
Result = TypeVar("Result")


class Block(NamedTuple):
    """Consecutive rows, valid only during the call that receives them. Every array is read-only.

    A point x, or a direction, has a row for each column of X and then one for the intercept, and a
    column for each output.
    """

    X: BlockMatrix
    targets: Targets
    #: The first row's position in its source.
    start: int
    #: Only in a shuffled scan: the rows of X that the targets belong to, as uintp.
    positions: np.ndarray | None = None

    @property
    def y(self) -> np.ndarray:
        return self.targets.y

    @property
    def weight(self) -> np.ndarray:
        return self.targets.weight

    def scores(self, x: np.ndarray) -> np.ndarray:
        """The scores at a point, with any offset. A single row of x is the intercepts alone."""
        scores = np.repeat(x.T, len(self.y), axis=1).T if len(x) == 1 else self.changes(x)
        if self.targets.offset is not None:
            scores += self.targets.offset
        return scores

    def changes(self, direction: np.ndarray) -> np.ndarray:
        """What a move by `direction` adds to the scores."""
        changes = self.X.times(direction[:-1])
        changes += direction[-1]
        return changes

    def scores_and_changes(
        self, points: list[np.ndarray], directions: list[np.ndarray]
    ) -> np.ndarray:
        """The `scores` of each point and then the `changes` of each direction, in one read."""
        stack = np.array(points + directions)
        products = self.X.times_each(stack[:, :-1])
        products += stack[:, -1:]
        if self.targets.offset is not None:
            products[: len(points)] += self.targets.offset
        return products

    def turns(self) -> np.ndarray:
        """The rows of X, in the order that they are to be taken."""
        if self.positions is None:
            return read_only(np.arange(len(self.y), dtype=np.uintp))
        return self.positions


def merged(sums: Sums, later: Sums) -> Sums:
    for total, part in zip(sums, later, strict=True):
        iadd(total, part)
    return sums


@dataclass
class Tally:
    """Rows read so far, shared between a source and its samples."""

    rows: int = 0


class RowSource(ABC):
    """Rows that can be read any number of times, in the same blocks and the same order.

    Callers ask what a source can do and what that costs, never what it is.
    """

    pool: Pool
    tally: Tally
    n_rows: int
    n_columns: int
    n_stored: int
    #: The class of each block's matrix.
    matrix_type: type[BlockMatrix]
    #: The most rows that `sample` or `collect` should be asked to keep.
    capacity: int
    #: Whether several threads may each make their own pass at once.
    allows_passes_side_by_side = False
    #: What a pass costs before any arithmetic, in the solver's nominal nanoseconds.
    reading_cost = 0.0
    #: Whether the labels come in longer runs than a seeded `scan` can mix.
    is_hard_to_shuffle = False
    #: In a sparse layout, the columns that are kept apart as a dense matrix.
    dense_columns = np.empty(0, np.intp)
    #: Whether the blocks' targets have an offset.
    has_offset = False
    #: How many fits share these reads, and so the memory for samples.
    n_side_by_side = 1
    #: Where it is known without a pass: each class's mean row, with the class's total weight.
    class_means: RowSource | None = None
    #: Where passes compute, if not on the host.
    device: Device | None = None

    @property
    def is_sparse(self) -> bool:
        return self.matrix_type.is_sparse

    @property
    def random_access(self) -> MemoryRows | None:
        """The same rows, if any of them can be read at any time; None if only passes can."""
        return None

    @property
    def indexable(self) -> MemoryRows | DeviceRows | None:
        """The same rows, if they can give their `targets` and `select` any of them by position."""
        return self.random_access

    def first_bad_cell(self) -> tuple[float, int, int] | None:
        """The first NaN or infinity, with its row and column."""

        def look(found: tuple[list[tuple[float, int, int]]], block: Block) -> None:
            values = block.X.stored[0].ravel()
            if found[0] or math.isfinite(values @ values) or np.isfinite(values).all():
                return
            entry = int(np.isfinite(values).argmin())
            row, column = block.X.cell_of(entry)
            found[0].append((values[entry], block.start + row, column))

        return next(iter(self.reduce(lambda: ([],), look)[0]), None)

    def least_weight(self) -> float:
        """Among the rows that have any."""

        def add(sums: tuple[list[float]], block: Block) -> None:
            sums[0].append(block.weight.min(initial=np.inf, where=block.weight > 0))

        return min(self.reduce(lambda: ([np.inf],), add)[0])

    def where(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> RowSource:
        """Where not `indexable`: the rows that `is_kept` picks by their places among all rows."""
        raise NotImplementedError

    def side_by_side(self, tasks: Sequence[Callable[[RowSource], Result]]) -> list[Result]:
        """Each task's result on these rows. Where reads are dear, the tasks share them."""
        return [task(self) for task in tasks]

    def on(self, pool: Pool) -> Self:
        """The same rows, read by another pool's threads."""
        moved = copy(self)
        moved.pool = pool
        return moved

    def for_products(self, n_outputs: int, by_row: bool = False) -> RowSource:
        """The same rows, for a `reduce` that only multiplies them by so many columns.

        Blocks are then not copied. `by_row` asks that each row's values be adjacent.
        """
        return self

    def tiled(self, most_rows: int, most_tasks: int) -> RowSource:
        """The same rows, for a `reduce` with large sums: in taller blocks, and so many sums."""
        return self

    @abstractmethod
    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None = None) -> RowSource:
        """The rows with class k numbered `codes[k]`, or left out if that is negative.

        `factors` multiply the weights of each new class. The result has its own tally.
        """

    @abstractmethod
    def rotated(self, rotation: Rotation) -> RowSource:
        """The same rows in the rotation's columns."""

    def narrowed(self, n_outputs: int) -> tuple[RowSource, np.ndarray | None]:
        """Without empty columns, and the others' positions; (self, None) if that saves little."""
        return self, None

    def merged(self, most_distinct: float) -> RowSource:
        """With each set of equal rows as one of their total weight, if few enough are distinct."""
        return self

    def without_repeats(self) -> RowSource:
        """The same rows, with at most one value stored for each cell."""
        return self

    @abstractmethod
    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """The number of rows and the total weight of each class."""

    @abstractmethod
    def reduce(self, zeros: Callable[[], Sums], add: Callable[[Sums, Block], None]) -> Sums:
        """Calls `add(sums, block)` on every block, possibly on several `zeros()` side by side.

        These are tuples of arrays, lists or the like, merged in place with += in an order fixed by
        the rows alone. `add` may run in another process, so it must change nothing else.
        """

    @abstractmethod
    def scan(
        self, state: State, step: Callable[[State, Block], State], seed: int | None = None
    ) -> State:
        """Carries `state` through the blocks in turn; with a seed, through shuffled rows."""

    def relay(
        self,
        prepare: Callable[[Block], State],
        finish: Callable[[State], None],
        seed: int | None = None,
        is_read_early: bool = False,
    ) -> None:
        """A `scan` in two stages. One block may be prepared while the one before is finished.

        Each stage takes the blocks in turn, on any thread, and may not use the pool.
        `is_read_early` says that `prepare` reads the values, and so brings them into the cache.
        """
        self.scan(None, lambda _, block: finish(prepare(block)), seed)

    @abstractmethod
    def map(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        """Joins `function(block)`, which has an entry for each of the block's rows."""

    @abstractmethod
    def sample(self, chances: np.ndarray, rng: np.random.Generator) -> RowSource:
        """A random sample in which a row of class k has about the chance `chances[k]`.

        A row's weight is divided by its chance, so sums over the sample are unbiased.
        """

    def calibrated_sample(
        self, count: int, rng: np.random.Generator
    ) -> tuple[MemoryRows, np.ndarray]:
        """For a table without `random_access`: about `count` rows, weighted so that each level
        keeps its total weight; and by column, the weight of the levels that they lack."""
        raise NotImplementedError

    def some(self, count: int, n_classes: int, rng: np.random.Generator) -> MemoryRows:
        """A `sample` of about `count` rows, on the host."""
        share = min(count, self.capacity) / self.n_rows
        rows = self.sample(np.full(n_classes, min(share, 1.0)), rng).on_host()
        step = rows.n_rows // (2 * count) + 1  # a source may round a small chance up
        kept = np.arange(0, rows.n_rows, step)
        return rows.select(kept, np.full(len(kept), float(step)))

    def on_host(self) -> MemoryRows:
        """For a sample: the same rows in the host's memory."""
        assert self.random_access is not None
        return self.random_access

    @abstractmethod
    def collect(
        self, choose: Callable[[Block], tuple[np.ndarray, Any]]
    ) -> tuple[MemoryRows, list[Any]]:
        """Keeps rows during a pass. `choose` gives their rising positions in a block, and a note.

        Returns the rows kept and the notes, both in order.
        """
