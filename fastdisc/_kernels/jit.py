"""How every Numba kernel is compiled and cached, and the machine operations Numba lacks."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic, register_jitable

# These flags let sums vectorise; full fastmath would also assume that NaN never occurs.
OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}

helper = register_jitable(**OPTIONS)
# For use in inner loops. Its own arithmetic is never reordered.
inlined_helper = register_jitable(fastmath={"contract"}, error_model="numpy", forceinline=True)
# For code that runs once a row and allocates nothing: counting references would double its time.
ROW_OPTIONS = {**OPTIONS, "forceinline": True, "_nrt": False}
row_helper = register_jitable(**ROW_OPTIONS)
rare_row_helper = register_jitable(**OPTIONS, _nrt=False)
# Written into its caller before either is compiled; a helper's long loops are optimised twice.
pasted = numba.njit(inline="always", **OPTIONS)
strict_row_helper = register_jitable(**ROW_OPTIONS | {"fastmath": False})

# Numba notices a change only in a kernel's own file, so its cache key gets a digest of them all.
_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).hexdigest()[:12]

# A full disk, a quota or lost permission; and the cut-off files that those can leave.
_CACHE_FAILURES = (OSError, EOFError, UnpicklingError)


class _OptionalCache(FunctionCache):
    """The cache only saves time, so its failures must not end a fit, as Numba lets them."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, which takes far longer than loading. Compiled
        # code needs only the runtime, and a compilation sets up the rest by itself.
        rtsys.initialize(context)
        with suppress(*_CACHE_FAILURES):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except _CACHE_FAILURES:
            # The index is written first, and may now name an old file of another signature.
            with suppress(OSError):
                os.remove(self._cache_file._index_path)


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compiles `function` on first use, to run without the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "no_cfunc_wrapper": True, **OPTIONS, **options}
    compiled = numba.njit(**options)(function)
    # No kernel takes another package's types, so a call need not import Numba's installed plug-ins.
    compiled._compilation_chain_init_hook = lambda: None
    with suppress(RuntimeError):  # no cache folder is writable
        compiled._cache = _OptionalCache(function)
    return compiled


@inlined_helper
def uniform(counter: np.uint64) -> float:
    """A number in [0, 1) that depends on `counter` alone (the SplitMix64 mixing function)."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


def _reinterpret(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(source), generate


@intrinsic
def float_from_bits(typing_context: Any, bits: Any) -> Any:
    return _reinterpret(types.int64, types.float64)


@intrinsic
def bits_of_float(typing_context: Any, value: Any) -> Any:
    return _reinterpret(types.float64, types.int64)


@intrinsic
def unlikely(typing_context: Any, condition: Any) -> Any:
    """The condition, with a hint to keep registers for the case that it is false."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = arguments[0].type
        kind = ir.FunctionType(flag, [flag, flag])
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [arguments[0], flag(0)])

    return types.boolean(types.boolean), generate


def emit_place(context: Any, builder: Any, kind: Any, values: Any, offset: Any) -> Any:
    """The address of an element of an array or a run."""
    if isinstance(kind, types.Array):
        values = context.make_array(kind)(context, builder, values).data
    return builder.gep(values, [offset])


def emit_prefetch(builder: Any, pointer: Any) -> None:
    flag = cgutils.int32_t
    hint = builder.module.declare_intrinsic(
        "llvm.prefetch",
        [cgutils.voidptr_t],
        ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag]),
    )
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    for_reading, into_l2, data_cache = flag(0), flag(2), flag(1)
    builder.call(hint, [address, for_reading, into_l2, data_cache])


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Hints that the element at `offset` in an array or a run is needed soon. Reads nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit_prefetch(builder, emit_place(context, builder, array, *arguments))
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
