"""From a stream or a Dask collection to rows: plain numbers, or a table through its basis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from sklearn.base import clone

from fastdisc._inputs.census import Census, SampleSize
from fastdisc._inputs.design import checked_basis, default_table, warn_of_codes
from fastdisc._inputs.first_pass import first_pass, weights_of
from fastdisc._inputs.shares import Shares
from fastdisc._inputs.streamed_shares import first_pass_of_shares
from fastdisc._rows.chunked.chunks import BYTES_PER_ROW, Chunks, Misjudged, Regroup, kept_bytes
from fastdisc._rows.chunked.opening import Batches, open_batches
from fastdisc._rows.chunked.source import ChunkedRows
from fastdisc._rows.chunked.watched import LateTable
from fastdisc._rows.containers import names_and_labels
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import is_batched, is_dask
from fastdisc.basis import Categorical
from fastdisc.basis._base import NO_WEIGHT, Basis, Training, known_labels
from fastdisc.basis._questions import Question

if TYPE_CHECKING:  # only a table needs pyarrow
    from fastdisc._rows.chunked.tables import Piece, Pieces

T = TypeVar("T")


class Read(NamedTuple, Generic[T]):
    found: T
    #: For a table, the fitted attributes that describe its columns, and the passes that they took.
    of_table: dict[str, Any]
    n_passes: int


def label_batches(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    pool: Pool,
    offset: Any = None,
    sample_size: SampleSize | None = None,
) -> tuple[RowSource, dict[str, Any]]:
    """The rows, and the fitted attributes that follow from the data alone."""

    def look(chunks: Chunks, basis: Any) -> tuple[ChunkedRows, dict[str, Any]]:
        if isinstance(y, Shares):
            return first_pass_of_shares(y, chunks, basis, class_weight, pool)
        if not chunks.is_large_table:
            return first_pass(chunks, basis, class_weight, pool)
        # A sample is drawn by its rows' weights, and those of classes are known only afterwards.
        census = Census(chunks, sample_size if class_weight is None else None)
        rows, found = first_pass(census, basis, class_weight, pool)
        census.hand_over(rows, found["classes_"])
        return rows, found

    by_row = y.values if isinstance(y, Shares) else y, sample_weight, offset
    batches = open_batches(X, *by_row, pool, bool(estimator.verbose))
    (rows, found), of_table, n_passes = read_batches(estimator, batches, look)
    rows.tally.rows += n_passes * rows.n_rows
    is_small_table = of_table and rows.n_bytes <= kept_bytes()
    return rows.held() if is_small_table else rows, found | of_table


def read_batches(
    estimator: Any, batches: Batches, look: Callable[[Chunks, Any], T], regroup: Regroup = iter
) -> Read[T]:
    """`look` makes the first pass over the chunks, through the basis that it is given."""
    basis = checked_basis(estimator.basis)
    if basis is None and batches.is_table():
        basis = default_table(estimator)
    elif basis is None and (frame := batches.some_rows()) is not None:
        warn_of_codes(estimator, frame)
    if basis is None or not basis._is_tabular:
        try:
            return Read(look(batches.chunks(regroup), basis), {}, 0)
        except LateTable:
            basis = default_table(estimator)
    pieces = batches.pieces()
    fitted = _fitted(basis, pieces, Training(estimator._needs_reference(), batches.pool))
    attributes: dict[str, Any] = names_and_labels(pieces.excerpt)
    attributes |= {"n_features_in_": fitted.n_features_in_, "basis_": fitted}
    chunks = pieces.encoded(partial(_encode, fitted), regroup)
    layout = fitted._storage(Frame.without_rows(fitted.n_features_in_), batches.pool, True)
    most_bytes = pieces.n_rows * (12 * layout.row_length + BYTES_PER_ROW)
    chunks.n_rows, chunks.is_small_table = pieces.n_rows, most_bytes <= kept_bytes()
    chunks.is_large_table = layout.matrix_type.has_collinear_columns and not chunks.is_small_table
    return Read(look(chunks, None), attributes, pieces.n_passes)


def _fitted(basis: Basis, pieces: Pieces, training: Training) -> Basis:
    def answer(questions: list[Question]) -> list[Any]:
        has_weight, *answers = pieces.fold(partial(_work, questions), partial(_merge, questions))
        if not has_weight:
            raise ValueError(NO_WEIGHT)
        return answers

    fitted: Basis = clone(basis)
    with suppress(Misjudged):
        return fitted._fit_by(pieces.excerpt, training, answer)
    return fitted._fit_by(pieces.excerpt, training, answer)


def _work(questions: list[Question], piece: Piece) -> list[Any]:
    weight = weights_of(piece.by_row)
    with np.errstate(all="ignore"):
        answers = [question.work(piece.frame, weight) for question in questions]
    return [weight is None or weight.any(), *answers]


def _merge(questions: list[Question], earlier: list[Any], later: list[Any]) -> list[Any]:
    both = zip(questions, earlier[1:], later[1:], strict=True)
    return [earlier[0] or later[0], *(question.merge(*own) for question, *own in both)]


def _encode(basis: Basis, frame: Frame, pool: Pool) -> Storage:
    with np.errstate(all="ignore"):
        return basis._storage(frame, pool)


def as_in_training(X: Any, model: Any) -> Any:
    """A stream with its columns read as they were for the model's fit; any other X as it is."""
    basis = vars(model).get("basis_")
    if basis is None or not basis._is_tabular or not is_batched(X) or is_dask(X):
        return X
    labels = known_labels(vars(basis))
    return X._as_frames(() if labels is None else set(map(str, _text_columns(basis, labels))))


def _text_columns(basis: Basis, labels: np.ndarray) -> Iterator[str]:
    chosen = labels[basis.columns_]
    for member in getattr(basis, "bases_", ()):
        yield from _text_columns(member, chosen)
    if isinstance(basis, Categorical):
        for label, levels, left_out in zip(chosen, basis.levels_, basis.references_, strict=True):
            if any(isinstance(level, str) for level in [*levels[:1], *left_out]):
                yield label
