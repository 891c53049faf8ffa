"""The memory limit of a container or a batch job, which Linux keeps in control groups."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def memory_limit() -> float:
    """In bytes: the least of this process's group and of those above it, or inf."""
    limit = math.inf
    for path in _limit_files():
        with suppress(OSError, ValueError):  # without a limit it is absent, or holds "max"
            limit = min(limit, int(path.read_text()))
    return limit


def _limit_files() -> list[Path]:
    try:
        lines = _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        lines = []
    # A container sees its own group at the top of the mount, whatever the group is called.
    files = []
    for line in ["0::/", "0:memory:/", *lines]:
        controllers, _, name = line.partition(":")[2].partition(":")
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # version 2
                files.append(_MOUNT / level / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_MOUNT / "memory" / level / "memory.limit_in_bytes")
    return files
