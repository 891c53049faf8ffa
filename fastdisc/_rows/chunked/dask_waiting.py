"""Waiting for a Dask result, but not for one that no worker is left to compute.

`LocalCluster` and its kin give up for good on a worker that is not back within 15 seconds, as can
happen on a busy machine. When the last one has gone that way, Dask waits for ever.
"""

from __future__ import annotations

from typing import Any

import dask

_SECONDS_BETWEEN_LOOKS = 5.0


def current_client() -> Any:
    """None without a cluster."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def computed(value: Any) -> Any:
    """The result of a `Delayed`."""
    client = current_client()
    cluster = getattr(client, "cluster", None)
    if not getattr(cluster, "worker_spec", None):  # nothing tells whether more workers will come
        return value.compute(optimize_graph=False)
    future, was_deserted = client.compute(value, optimize_graph=False), False
    try:
        while True:
            try:
                return future.result(_SECONDS_BETWEEN_LOOKS)
            except TimeoutError as error:
                if future.status == "error":  # the task's own
                    raise future.exception() or error from None
            # One look may fall between a request for workers and their start.
            is_deserted = not client.cluster.workers and not client.nthreads()
            if is_deserted and was_deserted:
                raise RuntimeError(
                    "The Dask cluster has lost all its workers, and is starting no others. Start "
                    "it again. If workers need more time to restart, raise Dask's setting "
                    "distributed.deploy.lost-worker-timeout."
                )
            was_deserted = is_deserted
    finally:
        future.release()  # or the error's traceback would keep the tasks on the scheduler
