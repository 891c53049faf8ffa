"""A ranker's figures, and the conventions that they follow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastdisc import metrics
from fastdisc._rows.stream import Batch
from fastdisc.cli._scoring import each_result
from fastdisc.cli._text import warn


class Convention(NamedTuple):
    """Libraries differ on these, so their figures cannot be compared without them."""

    k: int = 10
    gain: str = "exponential"
    empty: str | int = "skip"

    def __str__(self) -> str:
        gain = "2^y - 1" if self.gain == "exponential" else "y"
        empty = "is skipped" if self.empty == "skip" else f"counts as {self.empty}"
        return (
            f"NDCG has the gain {gain} (--gain {self.gain}) and the discount 1 / log2(1 + rank). A "
            f"query without a relevant row {empty} (--empty {self.empty}). Tied scores earn the "
            "mean over their orders."
        )


def ranking_figures(
    model: Any, path: str, batches: Iterable[Batch], is_detailed: bool, convention: Convention
) -> dict[str, Any]:
    results = each_result(lambda batch: model.predict(batch.X), batches)
    parts = [(batch.y, scores, batch.qid, batch.sample_weight) for batch, scores in results]
    columns: list[Any] = [
        None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)
    ]
    del parts
    y, scores, qid, weight = columns
    if qid is None and model.n_queries_:
        warn(f"The model was trained on queries, but {path} has no qid, so it is one list.")
    ranking, (k, gain, empty) = (y, scores, qid), convention
    figures: dict[str, Any] = {"rows": len(y)}
    if qid is not None:
        figures["queries"] = len(np.unique(qid))
    figures["pairwise_accuracy"] = metrics.pairwise_accuracy(*ranking, sample_weight=weight)
    if y.min() >= 0:
        figures[f"ndcg@{k}"] = metrics.ndcg(*ranking, k=k, gain=gain, empty=empty)
        figures["ndcg"] = metrics.ndcg(*ranking, gain=gain, empty=empty)
    else:
        warn(f"{path} has negative targets, for which there is no NDCG.")
    if y.max() > 0:
        figures["map"] = metrics.mean_average_precision(*ranking, empty=empty)
        if is_detailed:
            figures["mrr"] = metrics.mean_reciprocal_rank(*ranking, empty=empty)
            figures[f"precision@{k}"] = metrics.precision_at_k(*ranking, k=k, empty=empty)
    return figures | ({"gain": gain, "empty": empty} if is_detailed else {})
