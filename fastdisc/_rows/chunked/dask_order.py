"""Dask's shuffles, whose rows come in another order each time that they are computed."""

from __future__ import annotations

from typing import Any

from fastdisc._rows.stream import is_dask
from fastdisc._warn import warn

# Dask's tasks that pass rows on in the order that they happen to arrive.
_SHUFFLES = ("shuffle-transfer", "hash-join-transfer", "diskshuffle")
_UNSTEADY = "comes from a shuffle or merge, whose rows may be in another order at each run, so"


def warn_of_pairing(X: Any, apart: dict[str, Any]) -> None:
    """`apart` has the values for each row that are not computed together with X."""
    if not apart:
        return
    if _is_shuffled(X):
        message = f"X {_UNSTEADY} {' and '.join(apart)} may not match them."
    elif names := [name for name, values in apart.items() if _is_shuffled(values)]:
        message = f"{names[0]} {_UNSTEADY} X may not match them."
    else:
        return
    warn(
        f"{message} Pass columns of the one Dask frame, without .values, or persist that frame "
        "first.",
    )


def warn_of_outputs(X: Any) -> None:
    if _is_shuffled(X):
        warn(
            f"X {_UNSTEADY} these outputs may not match its frame's other columns. Persist that "
            "frame first, or call the model inside its map_partitions.",
        )


def _is_shuffled(values: Any) -> bool:
    if not is_dask(values):
        return False
    from dask.core import get_dependencies

    graph = dict((values.optimize() if hasattr(values, "divisions") else values).__dask_graph__())
    shuffles = (key for key in graph if type(key) is tuple and str(key[0]).startswith(_SHUFFLES))
    # A persisted shuffle keeps its name, but its blocks no longer depend on anything.
    return any(get_dependencies(graph, key) for key in shuffles)
