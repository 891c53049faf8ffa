"""Fits in a new process, and prints what it took. The arguments are the rows' file and y's."""

import json
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np

import fastdisc as fd

_peak_unmapped = 0


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _watch():
    """Linux keeps no peak of the memory outside mapped files, so it is polled."""
    global _peak_unmapped
    while True:
        _peak_unmapped = max(_peak_unmapped, _status("RssAnon"))
        time.sleep(0.002)


if __name__ == "__main__":
    if is_parquet := sys.argv[1].endswith(".parquet"):
        data = [fd.io.scan_parquet(sys.argv[1], target="y")]
    else:
        data = [np.load(path, mmap_mode="r") for path in sys.argv[1:]]
        threading.Thread(target=_watch, daemon=True).start()
    model, started = fd.LogisticRegression(), time.perf_counter()
    model.fit(*data)
    figures = {
        "seconds": time.perf_counter() - started,
        "memory": _status("VmHWM") if is_parquet else _peak_unmapped,
        "passes": model.n_passes_,
    }
    print(json.dumps([figures, model.coef_.tolist(), model.intercept_.tolist()]))
