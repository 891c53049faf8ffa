"""Rows that are read in batches, as often as a fit needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

MakeBatches = Callable[[], Iterable[Any]]
ONE_SHOT = (
    "A fit reads its rows several times, but a generator or iterator can be read only once. Give "
    "fd.Stream a function that makes a new one at each call: fd.Stream(batches), not "
    "fd.Stream(batches())."
)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of a `Stream`, with whatever goes with them.

    Parameters
    ----------
    X : array, sparse matrix or frame
        The rows.
    y : array, optional
        Their labels. Prediction needs none.
    sample_weight, qid, offset : array, optional
        A value for each row, as for an estimator's `fit`.
    origin : str, optional
        Stands for the batch in error messages, such as a file's name.
    """

    X: Any
    y: Any = None
    _: KW_ONLY
    sample_weight: Any = None
    qid: Any = None
    offset: Any = None
    origin: str | None = None


class Stream:
    """Rows too many for memory. `fit`, `predict` and `score` take a stream in place of X and y.

    Iterating over a stream makes one pass, and yields each `Batch`.

    Parameters
    ----------
    make_batches : function
        Called for each pass, in the calling thread. It must yield the same rows in the same batches
        each time, as ``(X, y)`` or `Batch`; X alone will do for prediction. Batches of a few
        megabytes are the fastest. They may be uneven or empty, and may refill the same arrays.

    Notes
    -----
    Every batch needs the same columns in the same order, and all must be dense or all sparse. A
    frame's types may differ between batches: a column with numbers in some and text in others is
    all text.

    Rows that change between passes are an error. They are found by a checksum of each batch, which
    can miss values that merely swap places within X. An error names the batch and the row, from 0,
    and leaves the estimator as it was.
    """

    #: True promises that no array is written to once yielded, and that changes raise an error.
    _is_guarded = False
    #: True asks a fit to decode the rows once, and keep them.
    _is_costly = False
    #: True makes `Table()` the default basis, even if every cell could be read as a number.
    _is_table = False

    def __init__(self, make_batches: MakeBatches) -> None:
        if isinstance(make_batches, Iterator):
            raise TypeError(ONE_SHOT)
        if not callable(make_batches):
            raise TypeError(
                f"Stream takes a function that yields batches, got {type(make_batches).__name__}. "
                "For a list, write fd.Stream(lambda: batches)."
            )
        self.make_batches = make_batches

    def __iter__(self) -> Generator[Batch]:
        return checked_batches(self.make_batches)

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise TypeError(
            "A Stream is not an array, and only fastdisc's estimators can read one. Apply any "
            "other step to each batch, in the function that yields them."
        )

    def _as_frames(self, text: Collection[str] = ()) -> Stream:
        """The same rows for a table's basis. The columns `text` held text in training."""
        return self

    @contextmanager
    def _for_many_passes(self) -> Iterator[MakeBatches]:
        """`make_batches` for the length of one fit, which is how long any cache lives."""
        yield self.make_batches


def checked_batches(make_batches: MakeBatches) -> Generator[Batch]:
    """One pass. Every batch has an origin, and the user's generator is closed at the end."""
    items = make_batches()
    if not isinstance(items, Iterable) or hasattr(items, "shape"):
        raise TypeError(f"make_batches must yield batches, but returned {type(items).__name__}.")
    with closing(items) if isinstance(items, Generator) else nullcontext():
        for number, item in enumerate(items):
            batch = _as_batch(item, f"batch {number}")
            yield batch if batch.origin else replace(batch, origin=f"batch {number}")


def _as_batch(item: Any, origin: str) -> Batch:
    if isinstance(item, Batch):
        return item
    if hasattr(item, "shape"):
        return Batch(item)
    if isinstance(item, tuple | list) and len(item) == 2:
        return Batch(*item)
    if isinstance(item, tuple | list) and len(item) == 3:
        raise ValueError(
            f"In {origin}: a triple is ambiguous, as its third part could be weights or qids. "
            "Yield fd.Batch(X, y, sample_weight=...) or fd.Batch(X, y, qid=...)."
        )
    raise ValueError(f"In {origin}: expected (X, y) or fd.Batch, got {type(item).__name__}.")


class NamedArray(np.ndarray):
    """An array whose `columns` have names, as a frame's do. What is derived from it has none."""

    columns: Any = ()
    #: If the values lie in a temporary file until the fit ends: maps them into memory once more.
    again: Callable[[], np.ndarray] | None = None

    @classmethod
    def of(cls, X: np.ndarray, names: Any, again: Callable[[], np.ndarray] | None = None) -> Self:
        named = X.view(cls)
        named.again = again
        named.columns = () if names is None else list(names)
        return named


class NoRows(NamedArray):
    """An empty batch. A model refuses other empty input, but predicts an empty array for this."""

    @classmethod
    def like(cls, width: int, names: Any) -> Self:
        return cls.of(np.empty((0, width)), names)


@contextmanager
def naming(origin: str | None) -> Iterator[None]:
    """Says in which batch a mistake was found."""
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError or str(error).startswith("In "):
            raise
        raise ValueError(f"In {origin}: {error}").with_traceback(error.__traceback__) from None


def is_empty(X: Any) -> bool:
    """A query without results often comes as [], or as a frame without columns."""
    return not len(X) if isinstance(X, list | tuple) else np.shape(X)[:1] == (0,)


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_batched(X: Any) -> bool:
    return isinstance(X, Stream) or is_dask(X)
