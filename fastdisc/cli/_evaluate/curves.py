"""The areas under the ROC and precision-recall curves, exactly and in bounded memory.

Both are sums over the distinct scores in order. That order comes from an external merge sort: rows
are sorted a run at a time, set aside in small pieces, and merged when the areas are asked for.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastdisc.cli._data import SPACE_ADVICE
from fastdisc.io._spool import Spool

_SCORES_PER_RUN, _SCORES_PER_PIECE, _HELD_BYTES = 1 << 20, 1 << 12, 1 << 24


class Curves:
    """A curve for each column of scores, which ranks that column's positive rows against the rest.

    A *tally* has three rows: distinct scores from the highest down, negated so that they rise, and
    the weight of the positive and of the negative rows that have each.
    """

    def __init__(self, n_curves: int) -> None:
        self._spool = Spool("the rows' scores", SPACE_ADVICE, memory_bytes=_HELD_BYTES)
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._n_waiting = self._n_pieces = 0
        #: For each curve, the first key of each of its pieces, and the piece's place in the spool.
        self._pieces: list[list[tuple[float, int]]] = [[] for _ in range(n_curves)]

    def close(self) -> None:
        self._spool.close()

    def add(self, scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray) -> None:
        """The first two are rows x curves."""
        counts = weight > 0
        self._waiting.append((scores[counts], is_positive[counts], weight[counts]))
        self._n_waiting += scores.size
        # With many curves a run is longer, or their pieces would be tiny.
        if self._n_waiting >= _SCORES_PER_RUN * min(1 + len(self._pieces) // 100, 8):
            self._set_aside()

    def mean_areas(self) -> dict[str, float]:
        """Over the curves that have rows of both kinds. Empty if none has."""
        self._set_aside()
        areas = [own for pieces in self._pieces if (own := _areas(self._merged(pieces)))]
        means = np.mean(areas, axis=0).tolist() if areas else []
        return dict(zip(("auc", "average_precision"), means, strict=False))

    def _set_aside(self) -> None:
        if not self._waiting:
            return
        scores, is_positive, weight = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._n_waiting = [], 0
        for own, marks, pieces in zip(scores.T, is_positive.T, self._pieces, strict=True):
            tally = _summed(np.array([-own, weight * marks, weight * ~marks]))
            for start in range(0, tally.shape[1], _SCORES_PER_PIECE):
                self._spool.add([tally[:, start : start + _SCORES_PER_PIECE]])
                pieces.append((tally[0, start], self._n_pieces))
                self._n_pieces += 1

    def _merged(self, pieces: list[tuple[float, int]]) -> Iterator[np.ndarray]:
        """Tallies in order. A key is final once it is below the first key of every unread piece."""
        pieces, step = sorted(pieces), max(1, _SCORES_PER_RUN // _SCORES_PER_PIECE)
        held = np.empty((3, 0))
        for start in range(0, len(pieces), step):
            read = [self._spool[place][0] for _, place in pieces[start : start + step]]
            tally = _summed(np.hstack([held, *read]))
            unread = pieces[start + step : start + step + 1]
            n_final = tally[0].searchsorted(unread[0][0]) if unread else tally.shape[1]
            final, held = tally[:, :n_final], tally[:, n_final:]
            yield final


def _summed(entries: np.ndarray) -> np.ndarray:
    keys, places = np.unique(entries[0], return_inverse=True)
    return np.array([keys, *(np.bincount(places, own, len(keys)) for own in entries[1:])])


def _areas(tallies: Iterator[np.ndarray]) -> tuple[float, float] | None:
    """AUC, the chance that a positive row outranks a negative one, with half for a tie; and average
    precision, the mean over positive rows of the precision among the rows that score as high."""
    positive_total = negative_total = ordered = precision_total = 0.0
    for _, positive, negative in tallies:
        found, false = positive_total + positive.cumsum(), negative_total + negative.cumsum()
        ordered += negative @ (found - positive / 2)
        precision_total += positive @ (found / (found + false))
        positive_total += positive.sum()
        negative_total += negative.sum()
    if not (positive_total and negative_total):
        return None
    return ordered / positive_total / negative_total, precision_total / positive_total
