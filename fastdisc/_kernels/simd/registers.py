"""The innermost loops of the matrix products in `panels`, written as LLVM instructions.

They are unrolled so that all their sums stay in vector registers: four vectors for each of a few
outputs. All pointers are raw, with no bounds checks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastdisc._kernels.jit import emit_prefetch
from fastdisc._kernels.simd.lanes import four_totals, masked_load, masked_store, spread

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
#: Values in a vector, and outputs at once: AVX-512 has 32 registers of eight, AVX2 16 of four.
VECTOR, MOST_OUTPUTS = (8, 5) if "+avx512f" in _FEATURES else (4, 3)
#: The position among the runs to prefetch is in fixed point, with this many bits after the point.
FRACTION_BITS = 24

_WORD = cgutils.intp_t
_SUMS = ir.VectorType(ir.DoubleType(), VECTOR)


class _Code:
    """Emits one loop's instructions. `ahead` is described in `panels`."""

    def __init__(self, context: Any, builder: Any, dtype: Any, ahead: Any) -> None:
        self.b = builder
        self._run_type = context.get_value_type(dtype).as_pointer()
        *self._streams, self._run_bytes, self._first, self._pace = cgutils.unpack_tuple(
            builder, ahead
        )

    def at(self, pointer: Any, count: Any, stride: Any = 1) -> Any:
        words = [_WORD(value) if isinstance(value, int) else value for value in (count, stride)]
        return self.b.gep(pointer, [self.b.mul(*words)])

    def run(self, address: Any) -> Any:
        return self.b.inttoptr(address, self._run_type)

    def mask(self, count: Any, width: int = VECTOR) -> Any:
        places = ir.Constant(ir.VectorType(_WORD, width), list(range(width)))
        return self.b.icmp_signed("<", places, spread(self.b, count, width))

    def load(self, pointer: Any, mask: Any = None, width: int = VECTOR) -> Any:
        kind = ir.VectorType(pointer.type.pointee, width)
        pointer = self.b.bitcast(pointer, kind.as_pointer())
        values = (
            self.b.load(pointer, align=4) if mask is None else masked_load(self.b, pointer, mask)
        )
        return self.b.fpext(values, ir.VectorType(ir.DoubleType(), width))

    def add_to(self, pointer: Any, values: Any, mask: Any = None) -> None:
        values = self.b.fadd(self.load(pointer, mask, values.type.count), values)
        pointer = self.b.bitcast(pointer, values.type.as_pointer())
        if mask is None:
            self.b.store(values, pointer, 8)
        else:
            masked_store(self.b, values, pointer, mask)

    def zeros(self, n_outputs: int, n_vectors: int) -> list[list[Any]]:
        zero = ir.Constant(_SUMS, None)
        return [
            [cgutils.alloca_once_value(self.b, zero) for _ in range(n_vectors)]
            for _ in range(n_outputs)
        ]

    def add_products(self, sums: list[list[Any]], of_outputs: list[Any], vectors: Any) -> None:
        for place, vector in enumerate(vectors):
            for own, factor in zip(sums, of_outputs, strict=True):
                product = self.b.fmul(vector, factor, flags=["contract"])
                total = self.b.fadd(self.b.load(own[place]), product, flags=["contract"])
                self.b.store(total, own[place])

    def fetch(self, turn: Any) -> None:
        b, bits = self.b, _WORD(FRACTION_BITS)
        place = b.add(self._first, b.mul(turn, self._pace))
        fraction = b.and_(place, _WORD((1 << FRACTION_BITS) - 1))
        offset = b.lshr(b.mul(fraction, self._run_bytes), bits)
        for stream in self._streams:
            address = b.add(b.load(self.at(stream, b.lshr(place, bits))), offset)
            emit_prefetch(b, b.inttoptr(address, cgutils.voidptr_t))

    def for_each_count(self, n_outputs: Any, emit: Callable[[int], None]) -> None:
        for count in range(2, MOST_OUTPUTS + 1):
            with self.b.if_then(self.b.icmp_signed("==", n_outputs, _WORD(count))):
                emit(count)


@intrinsic
def add_dots_of_four(
    typing_context: Any,
    like: Any,
    addresses: Any,
    n_runs: Any,
    length: Any,
    others: Any,
    n_outputs: Any,
    sums: Any,
    stride: Any,
    ahead: Any,
) -> Any:
    """sums[k * stride + r] += run r . others[k * length :], for the first runs, four at most."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        _, addresses, n_runs, length, others, n_outputs, sums, stride, ahead = arguments
        code = _Code(context, b, like.dtype, ahead)
        places = (
            b.select(b.icmp_signed("<", r, n_runs), r, _WORD(0)) for r in map(_WORD, range(4))
        )
        runs = [code.run(b.load(code.at(addresses, place))) for place in places]
        n_whole, left = b.udiv(length, _WORD(VECTOR)), b.urem(length, _WORD(VECTOR))

        def emit(count: int) -> None:
            own = code.zeros(count, 4)

            def add(turn: Any, mask: Any) -> None:
                def load(run: Any) -> Any:
                    return code.load(code.at(run, turn, VECTOR), mask)

                code.fetch(turn)
                of_outputs = [load(code.at(others, k, length)) for k in range(count)]
                code.add_products(own, of_outputs, map(load, runs))

            with cgutils.for_range(b, n_whole) as loop:
                add(loop.index, None)
            with b.if_then(cgutils.is_not_null(b, left)):
                add(n_whole, code.mask(left))
            totals = [four_totals(b, [b.load(slot) for slot in four]) for four in own]
            masks = None, code.mask(n_runs, 4)
            with b.if_else(b.icmp_signed(">=", n_runs, _WORD(4)), likely=True) as branches:
                for branch, mask in zip(branches, masks, strict=True):
                    with branch:
                        for k, total in enumerate(totals):
                            code.add_to(code.at(sums, k, stride), total, mask)

        code.for_each_count(n_outputs, emit)
        return context.get_dummy_value()

    word = types.intp
    return types.void(like, addresses, word, word, others, word, sums, word, ahead), generate


@intrinsic
def add_stretches(
    typing_context: Any,
    like: Any,
    addresses: Any,
    n_runs: Any,
    stretch: Any,
    factors: Any,
    n_outputs: Any,
    sums: Any,
    strides: Any,
    ahead: Any,
) -> Any:
    """sums[k, j] += factors[k, r] * (run r)[first + j], over every run.

    `stretch` is (first, length); the length is four vectors, or at most one. `strides` are those
    of `factors` by output and by run, and that of `sums` by output.
    """

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        _, addresses, n_runs, stretch, factors, n_outputs, sums, strides, ahead = arguments
        code = _Code(context, b, like.dtype, ahead)
        first, length = cgutils.unpack_tuple(b, stretch)
        by_output, by_run, sums_stride = cgutils.unpack_tuple(b, strides)

        def emit(count: int, n_vectors: int, mask: Any) -> None:
            own = code.zeros(count, n_vectors)
            with cgutils.for_range(b, n_runs) as loop:
                code.fetch(loop.index)
                run = code.at(code.run(b.load(code.at(addresses, loop.index))), first)
                of_run = code.at(factors, loop.index, by_run)
                scalars = (b.load(code.at(of_run, k, by_output)) for k in range(count))
                vectors = (code.load(code.at(run, v * VECTOR), mask) for v in range(n_vectors))
                code.add_products(own, [spread(b, value, VECTOR) for value in scalars], vectors)
            for k, slots in enumerate(own):
                for v, slot in enumerate(slots):
                    place = code.at(code.at(sums, k, sums_stride), v * VECTOR)
                    code.add_to(place, b.load(slot), mask)

        with b.if_else(b.icmp_signed(">", length, _WORD(VECTOR))) as (whole, part):
            with whole:
                code.for_each_count(n_outputs, lambda count: emit(count, 4, None))
            with part:
                code.for_each_count(n_outputs, lambda count: emit(count, 1, code.mask(length)))
        return context.get_dummy_value()

    word = types.intp
    return types.void(like, addresses, word, stretch, factors, word, sums, strides, ahead), generate
