"""The k best classes of each row."""

from __future__ import annotations

import numpy as np

#: A class number, and that class's probability or score.
CHOICE = np.dtype([("code", np.intp), ("value", np.float64)])


def by_class(scores: np.ndarray) -> np.ndarray:
    """With a column for each class. A lone score is the second class's, and minus the first's."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def best_first(merits: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """Each row's k classes of highest merit, as `CHOICE`s. Ties go to the earlier class.

    Only the k chosen are sorted, so the work grows with the classes as a pass over them does.
    """
    least = np.partition(merits, -k, axis=1)[:, [-k]]
    is_chosen = merits >= least
    if np.count_nonzero(is_chosen) > k * len(merits):
        is_tied = merits == least
        surplus = is_chosen.sum(axis=1, keepdims=True) - k
        is_chosen &= ~is_tied | (is_tied[:, ::-1].cumsum(axis=1)[:, ::-1] > surplus)
    codes = is_chosen.nonzero()[1].reshape(-1, k)
    order = np.argsort(-np.take_along_axis(merits, codes, 1), axis=1, kind="stable")
    choices = np.empty(codes.shape, CHOICE)
    choices["code"] = codes = np.take_along_axis(codes, order, 1)
    choices["value"] = np.take_along_axis(values, codes, 1)
    return choices
