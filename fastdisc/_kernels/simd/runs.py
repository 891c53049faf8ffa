"""The inner loops of X w and X'r: four dot products, or four scaled additions, at once.

They work on runs: rows or columns whose values are adjacent in memory. A run is a raw pointer, so
the caller must ensure its length. Each product also prefetches two other runs, a cache line at a
time, which keeps memory busy for as long as the arithmetic lasts.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastdisc._kernels.jit import emit_place, prefetch, row_helper
from fastdisc._kernels.simd.lanes import LANES, WIDTH, total

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)


@intrinsic
def run_in(typing_context: Any, array: Any, offset: Any) -> Any:
    """The run that begins `offset` values into a contiguous array, or into another run."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_place(context, builder, array, *arguments)

    return types.CPointer(array.dtype)(array, types.intp), generate


@intrinsic
def run_at(typing_context: Any, address: Any, like: Any, offset: Any) -> Any:
    """The run that begins `offset` values after an address, with the type of the array `like`."""
    kind = types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], context.get_value_type(kind))
        return builder.gep(first, [arguments[2]])

    return kind(types.intp, like, types.intp), generate


@intrinsic
def _zeros(typing_context: Any) -> Any:
    return LANES(), lambda *_: ir.Constant(_DOUBLES, None)


@intrinsic
def _load(typing_context: Any, run: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(run.dtype), WIDTH)
        pointer = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector.as_pointer())
        values = builder.load(pointer, align=4)
        return values if vector == _DOUBLES else builder.fpext(values, _DOUBLES)

    return LANES(run, types.intp), generate


@intrinsic
def _store(typing_context: Any, run: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[0], [arguments[1]])
        builder.store(arguments[2], builder.bitcast(address, _DOUBLES.as_pointer()), 8)
        return context.get_dummy_value()

    return types.void(types.CPointer(types.float64), types.intp, LANES), generate


@row_helper
def dot_four(runs: Any, other: Any, length: int, ahead: Any) -> tuple[float, ...]:
    """Each run's dot product with `other`."""
    a, b, c, d = runs
    whole = length & -WIDTH
    sum_a = sum_b = sum_c = sum_d = 0.0
    if whole:
        lanes_a = lanes_b = lanes_c = lanes_d = _zeros()
        j = 0
        while j < whole:
            prefetch(ahead[0], j)
            prefetch(ahead[1], j)
            shared = _load(other, j)
            lanes_a = lanes_a + _load(a, j) * shared
            lanes_b = lanes_b + _load(b, j) * shared
            lanes_c = lanes_c + _load(c, j) * shared
            lanes_d = lanes_d + _load(d, j) * shared
            j += WIDTH
        sum_a, sum_b, sum_c, sum_d = total(lanes_a), total(lanes_b), total(lanes_c), total(lanes_d)
    _prefetch_ends(ahead, whole, length)
    for j in range(whole, whole + (length & (WIDTH - 1))):
        sum_a += a[j] * other[j]
        sum_b += b[j] * other[j]
        sum_c += c[j] * other[j]
        sum_d += d[j] * other[j]
    return sum_a, sum_b, sum_c, sum_d


@row_helper
def add_four(runs: Any, factors: Any, sums: Any, length: int, ahead: Any) -> None:
    """Adds each run, times its factor, to `sums`."""
    a, b, c, d = runs
    of_a, of_b, of_c, of_d = factors
    whole = length & -WIDTH
    j = 0
    while j < whole:
        prefetch(ahead[0], j)
        prefetch(ahead[1], j)
        lanes = _load(sums, j) + _load(a, j) * of_a + _load(b, j) * of_b
        _store(sums, j, lanes + _load(c, j) * of_c + _load(d, j) * of_d)
        j += WIDTH
    _prefetch_ends(ahead, whole, length)
    for j in range(whole, whole + (length & (WIDTH - 1))):
        sums[j] += a[j] * of_a + b[j] * of_b + c[j] * of_c + d[j] * of_d


@row_helper
def _prefetch_ends(ahead: Any, whole: int, length: int) -> None:
    """Prefetches the last cache lines, which the main loop can miss as runs are not aligned."""
    prefetch(ahead[0], whole)
    prefetch(ahead[1], whole)
    prefetch(ahead[0], length - 1)
    prefetch(ahead[1], length - 1)
