"""The memory that a call adds to the process at its peak, compiled code's included."""

import ctypes
import platform
import re
import time
from pathlib import Path


def added_bytes(call):
    """Returns the call's result, its bytes (None unless on Linux with glibc) and its seconds."""
    can_measure = platform.libc_ver()[0] == "glibc"
    if can_measure:
        ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak()
    started = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    return result, _peak() - before if can_measure else None, seconds


def _peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
