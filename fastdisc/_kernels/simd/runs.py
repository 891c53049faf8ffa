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
from fastdisc._kernels.simd.lanes import LANES, WIDTH, four_totals, spread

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


@intrinsic
def _last_lanes(typing_context: Any, values: Any, count: Any) -> Any:
    """The last `count` lanes, with zeros before them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        after = ir.Constant(ir.VectorType(arguments[1].type, WIDTH), list(range(WIDTH))[::-1])
        is_kept = builder.icmp_signed("<", after, spread(builder, arguments[1]))
        return builder.select(is_kept, arguments[0], ir.Constant(_DOUBLES, None))

    return LANES(LANES, types.intp), generate


@intrinsic
def _totals(typing_context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals = four_totals(builder, arguments)
        values = [builder.extract_element(totals, ir.IntType(32)(k)) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(types.float64, 4)(LANES, LANES, LANES, LANES), generate


# A run seldom ends with a whole vector. Both loops take its last eight values as one more, which
# overlaps the one before. That needs no mask, which many processors lack or are slow to apply.
@row_helper
def dot_four(runs: Any, other: Any, length: int, ahead: Any) -> tuple[float, ...]:
    """Each run's dot product with `other`."""
    a, b, c, d = runs
    last = length - WIDTH
    if last < 0:
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(length & (WIDTH - 1)):
            sum_a += a[j] * other[j]
            sum_b += b[j] * other[j]
            sum_c += c[j] * other[j]
            sum_d += d[j] * other[j]
        _prefetch_ends(ahead, 0, length)
        return sum_a, sum_b, sum_c, sum_d
    lanes_a = lanes_b = lanes_c = lanes_d = _zeros()
    j = 0
    while j < last:
        prefetch(ahead[0], j)
        prefetch(ahead[1], j)
        shared = _load(other, j)
        lanes_a = lanes_a + _load(a, j) * shared
        lanes_b = lanes_b + _load(b, j) * shared
        lanes_c = lanes_c + _load(c, j) * shared
        lanes_d = lanes_d + _load(d, j) * shared
        j += WIDTH
    _prefetch_ends(ahead, j, length)
    shared = _last_lanes(_load(other, last), length - j)
    return _totals(
        lanes_a + _load(a, last) * shared,
        lanes_b + _load(b, last) * shared,
        lanes_c + _load(c, last) * shared,
        lanes_d + _load(d, last) * shared,
    )


@row_helper
def add_four(runs: Any, factors: Any, sums: Any, length: int, ahead: Any) -> None:
    """Adds each run, times its factor, to `sums`."""
    last = length - WIDTH
    if last < 0:
        (a, b, c, d), (of_a, of_b, of_c, of_d) = runs, factors
        for j in range(length & (WIDTH - 1)):
            sums[j] += a[j] * of_a + b[j] * of_b + c[j] * of_c + d[j] * of_d
        _prefetch_ends(ahead, 0, length)
        return
    # Summed first and stored last, so the values that overlap are added only once.
    end = _with_four(runs, factors, sums, last)
    j = 0
    while j < last:
        prefetch(ahead[0], j)
        prefetch(ahead[1], j)
        _store(sums, j, _with_four(runs, factors, sums, j))
        j += WIDTH
    _prefetch_ends(ahead, j, length)
    _store(sums, last, end)


@row_helper
def _with_four(runs: Any, factors: Any, sums: Any, j: int) -> Any:
    (a, b, c, d), (of_a, of_b, of_c, of_d) = runs, factors
    products = _load(a, j) * of_a + _load(b, j) * of_b + _load(c, j) * of_c + _load(d, j) * of_d
    return _load(sums, j) + products


@row_helper
def _prefetch_ends(ahead: Any, whole: int, length: int) -> None:
    """Prefetches the last cache lines, which the main loop can miss as runs are not aligned."""
    prefetch(ahead[0], whole)
    prefetch(ahead[1], whole)
    prefetch(ahead[0], length - 1)
    prefetch(ahead[1], length - 1)
