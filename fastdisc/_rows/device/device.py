"""One device of one array library, and the few things that the array API leaves to each library."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from fastdisc._rows.device.arrays import device_name, library_of, to_numpy

#: An array on a device.
Array = Any
# A block's largest float64 array takes 1 GB, so that launching its operations costs next to
# nothing. A pass holds several such arrays, so on a full device they are smaller.
_MOST_BLOCK_VALUES, _LEAST_BLOCK_VALUES, _FREE_BYTES_PER_VALUE = 1 << 27, 1 << 18, 256


class Device:
    """`xp` is the library's array API namespace. Making one checks that the device can be used."""

    def __init__(self, library: str, handle: Any, like: Array = None) -> None:
        try:
            from array_api_compat import array_namespace
        except ImportError as error:
            error.add_note("Fits on a device need it. Install fastdisc with its extra [gpu].")
            raise
        self._library, self.handle, self.name = library, handle, device_name(handle)
        try:
            with self.in_use():
                if like is None:
                    module = sys.modules[library]
                    like = module.empty(0) if library == "cupy" else module.empty(0, device=handle)
                self.xp, self.handle = array_namespace(like), like.device
                if self.upload(np.zeros(1)).dtype != self.xp.float64:
                    raise TypeError("it has no float64")
        except MemoryError:
            raise
        except Exception as error:  # each library raises its own kinds
            raise ValueError(
                f"{library} cannot compute in float64 on the device {self.name}: {error}"
            ) from error
        self.name = device_name(self.handle)
        affordable = min(self.free_bytes() / _FREE_BYTES_PER_VALUE, _MOST_BLOCK_VALUES)
        self.block_values = max(int(affordable), _LEAST_BLOCK_VALUES)

    @classmethod
    def of(cls, array: Array) -> Device:
        return cls(library_of(array), array.device, array)

    @classmethod
    def named(cls, device: Any) -> Device:
        """From "cuda", "cuda:1" or a library's own device object."""
        if not isinstance(device, str) and hasattr(sys.modules.get(library_of(device)), "asarray"):
            return cls(library_of(device), device)
        if not (isinstance(device, str) and (found := re.fullmatch(r"cuda(?::(\d+))?", device))):
            raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N', got {device!r}.")
        if sys.modules.get("torch"):
            return cls("torch", device)
        if not (cupy := sys.modules.get("cupy")):
            raise ValueError(
                f"device={device!r} computes with PyTorch or CuPy, which fastdisc never imports "
                "itself. Import one of them first."
            )
        try:
            return cls("cupy", cupy.cuda.Device(found[1] and int(found[1])))
        except RuntimeError as error:
            raise ValueError(f"cupy cannot use the device {device}: {error}") from error

    def holds(self, array: Array) -> bool:
        return library_of(array) == self._library and array.device == self.handle

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """CuPy computes on the thread's current device, whatever the arrays' own."""
        try:
            with self.handle if self._library == "cupy" else nullcontext():
                yield
        except Exception as error:
            if type(error).__name__ != "OutOfMemoryError":
                raise
            raise MemoryError(
                f"The device {self.name} has run out of memory. Free some, or keep X on the host "
                "and pass device='cuda', which holds only the rows that fit."
            ) from error

    def free_bytes(self) -> float:
        """With what the library's allocator keeps unused; inf if the library does not tell."""
        module = sys.modules[self._library]
        if self._library == "cupy":
            return self.handle.mem_info[0] + module.get_default_memory_pool().free_bytes()
        if self._library == "torch" and self.name.startswith("cuda"):
            cuda, handle = module.cuda, self.handle
            unused = cuda.memory_reserved(handle) - cuda.memory_allocated(handle)
            return cuda.mem_get_info(handle)[0] + unused
        return math.inf

    def upload(self, values: np.ndarray) -> Array:
        return self.xp.asarray(np.require(values, requirements="C"), device=self.handle, copy=True)

    def download(self, array: Array) -> np.ndarray:
        """Waits for the device."""
        return to_numpy(array)

    def download_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Float64 arrays, in one transfer."""
        flat = self.download(self.xp.concat([self.xp.reshape(each, (-1,)) for each in arrays]))
        ends = np.cumsum([math.prod(each.shape) for each in arrays])
        parts = np.split(flat, ends[:-1])
        return [part.reshape(each.shape) for part, each in zip(parts, arrays, strict=True)]

    def float64(self, array: Array) -> Array:
        return self.xp.astype(array, self.xp.float64, copy=False)

    def arange(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.int64, device=self.handle)

    def ones(self, *shape: int) -> Array:
        return self.xp.ones(shape, dtype=self.xp.float64, device=self.handle)

    def is_diagonal(self, size: int) -> Array:
        """The identity matrix, as booleans."""
        places = self.arange(size)
        return places[:, None] == places
