"""The device tests run on every backend that this machine has. `make gpu` insists on a GPU."""

import os
from typing import Any, NamedTuple

import numpy as np
import pytest

from fastdisc._inputs import device as inputs
from fastdisc._rows.device import arrays


class Backend(NamedTuple):
    module: Any
    #: What an estimator's `device` takes.
    device: Any

    def put(self, values, dtype=None):
        options = {} if self.module.__name__ == "cupy" else {"device": self.device}
        dtype = dtype and getattr(self.module, dtype)
        return self.module.asarray(np.array(values), dtype=dtype, **options)

    def holds(self, array):
        return type(array) is type(self.put([0])) and array.device == self.put([0]).device


def _gpu(name, count):
    try:
        module = __import__(name)
        assert count(module)
    except (ImportError, AssertionError, RuntimeError):
        is_needed = name in os.environ.get("FASTDISC_GPU", "").split(",")
        (pytest.fail if is_needed else pytest.skip)(f"needs a GPU and {name}")
    return module


@pytest.fixture(params=["mock", "torch on the CPU", "torch", "cupy"])
def backend(request, monkeypatch):
    if request.param == "mock":  # its arrays refuse to mix with the host's, or to become NumPy's
        strict = pytest.importorskip("array_api_strict")
        return Backend(strict, strict.Device("device1"))
    if request.param == "torch":
        torch = _gpu("torch", lambda torch: torch.cuda.is_available())
        return Backend(torch, torch.device("cuda", 0))
    if request.param == "cupy":
        cupy = _gpu("cupy", lambda cupy: cupy.cuda.runtime.getDeviceCount())
        return Backend(cupy, cupy.cuda.Device(0))
    torch = pytest.importorskip("torch")
    for module in (arrays, inputs):
        monkeypatch.setattr(module, "is_host", lambda device: not isinstance(device, torch.device))
    return Backend(torch, torch.device("cpu"))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("fastdisc._rows.device.device._MOST_BLOCK_VALUES", 5000)
    monkeypatch.setattr("fastdisc._rows.device.device._LEAST_BLOCK_VALUES", 5000)
