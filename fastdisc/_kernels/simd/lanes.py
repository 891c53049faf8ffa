"""A SIMD type for Numba: eight float64 lanes that are computed with as one, on any processor.

The compiler's own vectorisation does not pay on one short row, whose time goes to alias checks and
remainders; a loop written in lanes has neither. `+`, `-` and `*` work on lanes, and every function
here also takes plain floats, so one loop serves dense rows by eights and sparse rows by ones.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_VECTOR, _MASK = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(WIDTH)


class _Lanes(types.Type):
    pass


LANES = _Lanes("fastdisc.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def pick(builder: Any, vector: Any, places: Any, second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(places)), list(places))
    return builder.shuffle_vector(vector, second or vector, mask)


def spread(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, width), None)
    return pick(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * width)


def four_totals(builder: Any, four: Any) -> Any:
    """The sum of each of four vectors, of four or eight lanes, as one vector."""
    width = four[0].type.count

    def folded(first: Any, second: Any, size: int) -> Any:
        starts = range(0, width, 2 * size)
        own = [at + side + k for at in starts for side in (0, width) for k in range(size)]
        halves = (pick(builder, first, [k + by for k in own], second) for by in (0, size))
        return builder.fadd(*halves)

    whole = folded(folded(four[0], four[1], 1), folded(four[2], four[3], 1), 2)
    if width == 4:
        return whole
    return builder.fadd(pick(builder, whole, range(4)), pick(builder, whole, range(4, 8)))


def _call_masked(builder: Any, name: str, vector: Any, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    name = f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def masked_load(builder: Any, pointer: Any, mask: Any) -> Any:
    """Values that the mask leaves out are 0, and are not read."""
    vector = pointer.type.pointee
    operands = [pointer, cgutils.int32_t(4), mask, ir.Constant(vector, None)]
    return _call_masked(builder, "load", vector, vector, operands)


def masked_store(builder: Any, values: Any, pointer: Any, mask: Any) -> None:
    operands = [values, pointer, cgutils.int32_t(4), mask]
    _call_masked(builder, "store", values.type, ir.VoidType(), operands)


def _define(operation: Any, instruction: str) -> None:
    pairs = [(LANES, LANES), (LANES, types.float64), (types.float64, LANES)]
    type_callable(operation)(lambda context: lambda a, b: LANES if (a, b) in pairs else None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*(spread(builder, value) for value in arguments))

    for pair in pairs:
        lower_builtin(operation, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def zero_for(typing_context: Any, table: Any) -> Any:
    """A zero of the kind that `load` gives from this table."""
    kind = LANES if table.ndim == 3 else types.float64
    return kind(table), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def where_non_zero(typing_context: Any, x: Any, value: Any) -> Any:
    """`value` where `x` is not 0, and 0 elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.Constant(arguments[0].type, None)
        kept = spread(builder, arguments[1]) if x == LANES else arguments[1]
        return builder.select(builder.fcmp_unordered("!=", arguments[0], zero), kept, zero)

    return x(x, value), generate


@intrinsic
def any_below(typing_context: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = builder.fcmp_ordered("<", *arguments)
        if a != LANES:
            return below
        return builder.icmp_unsigned("!=", builder.bitcast(below, _MASK), _MASK(0))

    return types.boolean(a, b), generate


@intrinsic
def three_leading_bits(typing_context: Any, values: Any) -> Any:
    """Rounds towards 0, to three significant binary digits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kept = ir.IntType(64)(-1 << 50)
        kept = spread(builder, kept) if values == LANES else kept
        bits = builder.and_(builder.bitcast(arguments[0], kept.type), kept)
        return builder.bitcast(bits, arguments[0].type)

    return values(values), generate


@intrinsic
def total(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        if values != LANES:
            return vector
        while half := vector.type.count // 2:
            parts = (pick(builder, vector, range(first, first + half)) for first in (0, half))
            vector = builder.fadd(*parts)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(values), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, indices: list[Any]) -> Any:
    """Of a C-ordered array's element; missing indices are 0."""
    array = context.make_array(kind)(context, builder, array)
    offset = builder.add(builder.mul(indices[0], builder.extract_value(array.shape, 1)), indices[1])
    if kind.ndim == 3:
        offset = builder.mul(offset, offset.type(WIDTH))
    return builder.gep(array.data, [offset])


@intrinsic
def load(typing_context: Any, table: Any, place: Any, field: Any) -> Any:
    """table[place, field]: lanes if the table has a third axis, of length WIDTH."""
    kind = LANES if table.ndim == 3 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, table, arguments[0], arguments[1:])
        pointer = builder.bitcast(address, context.get_value_type(kind).as_pointer())
        return builder.load(pointer, align=8)

    return kind(table, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, table: Any, place: Any, field: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, table, arguments[0], arguments[1:3])
        builder.store(arguments[3], builder.bitcast(address, arguments[3].type.as_pointer()), 8)
        return context.get_dummy_value()

    return types.void(table, types.intp, types.intp, value), generate


@intrinsic
def load_group(typing_context: Any, X: Any, row: Any, group: Any) -> Any:
    """The row's `group`-th eight values as float64. Those past its end are 0, and are not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.mul(arguments[2], arguments[2].type(WIDTH))
        address = _address(context, builder, X, arguments[0], [arguments[1], first])
        vector = ir.VectorType(context.get_value_type(X.dtype), WIDTH)
        pointer = builder.bitcast(address, vector.as_pointer())
        width = builder.extract_value(
            context.make_array(X)(context, builder, arguments[0]).shape, 1
        )
        values = cgutils.alloca_once(builder, vector)
        is_whole = builder.icmp_signed("<", arguments[2], builder.udiv(width, width.type(WIDTH)))
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=4), values)
            with part:
                places = ir.Constant(ir.VectorType(width.type, WIDTH), list(range(WIDTH)))
                left = spread(builder, builder.urem(width, width.type(WIDTH)))
                mask = builder.icmp_unsigned("<", places, left)
                builder.store(masked_load(builder, pointer, mask), values)
        loaded = builder.load(values)
        return loaded if vector == _VECTOR else builder.fpext(loaded, _VECTOR)

    return LANES(X, types.intp, types.intp), generate
