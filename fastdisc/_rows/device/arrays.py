"""Telling where an array lies, and copying it to the host. Nothing here imports its library."""

from __future__ import annotations

from typing import Any

import numpy as np


def library_of(thing: Any) -> str:
    """The top-level package of an array's or a device's class."""
    own = next((kind for kind in type(thing).__mro__ if "__dlpack__" in vars(kind)), type(thing))
    return own.__module__.partition(".")[0]


def device_name(device: Any) -> str:
    return f"cuda:{device.id}" if library_of(device) == "cupy" else str(device)


def is_host(device: Any) -> bool:
    """Libraries name their devices in their own ways, but all call the host a CPU."""
    if device is None or isinstance(device, str):
        return device in (None, "cpu")
    return "cpu" in device_name(device).lower()


def is_on_device(array: Any) -> bool:
    is_array = type(array) is not np.ndarray and hasattr(type(array), "__dlpack__")
    return is_array and not is_host(getattr(array, "device", None))


def plain(array: Any) -> Any:
    """A PyTorch tensor without its gradient's history, and anything else as it is."""
    return array.detach() if library_of(array) == "torch" else array


def to_numpy(array: Any) -> np.ndarray:
    """Shares a CPU tensor's memory, unless it holds bfloat16, which NumPy lacks."""
    if library_of(array := plain(array)) == "torch":
        return (array.float() if "bfloat16" in str(array.dtype) else array).cpu().numpy()
    return array.get() if library_of(array) == "cupy" else np.from_dlpack(array, device="cpu")


def to_host(value: Any) -> Any:
    return to_numpy(value) if is_on_device(value) else value


def check_on_host(value: Any, name: str) -> None:
    if is_on_device(value):
        raise ValueError(
            f"{name} is on the device {device_name(value.device)}, but X is on the host. Put them "
            "in the same place."
        )
