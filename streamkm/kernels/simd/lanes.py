"""Moving lanes about, and changing their type."""

from typing import Any

from llvmlite import ir
from numba import types

from streamkm.kernels.simd.dot_products import REGISTER_BYTES
from streamkm.kernels.simd.vector_type import I32, IrBuilder, Vector, is_float, lowering, operation


@operation
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    def emit(code: IrBuilder, scalar: Any, _: Any) -> Any:
        return code.splat(scalar, code.types[0], code.result)

    return Vector(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), lowering(emit)


@operation
def iota(_: Any, lanes: Any) -> Any:
    """0, 1, 2, ..."""

    def emit(code: IrBuilder, _: Any) -> Any:
        return code.type_of(code.result)(list(range(code.result.lanes)))

    return Vector(types.int32, lanes.literal_value)(lanes), lowering(emit)


@operation
def count_up(_: Any, first: Any, last: Any) -> Any:
    """Eight numbers from `first`, but none past `last`. They stay scalars, for use in addresses."""

    def emit(code: IrBuilder, first: Any, last: Any) -> Any:
        vector = code.type_of(code.result)(None)
        for at in range(8):
            number = code.ir.add(first, first.type(at))
            number = code.ir.select(code.ir.icmp_signed("<", number, last), number, last)
            vector = code.ir.insert_element(vector, number, I32(at))
        return vector

    return Vector(types.int64, 8)(types.int64, types.int64), lowering(emit)


@operation
def lane(_: Any, vector: Any, index: Any) -> Any:
    def emit(code: IrBuilder, vector: Any, index: Any) -> Any:
        return code.ir.extract_element(vector, index)

    return vector.dtype(vector, types.intp), lowering(emit)


@operation
def repeat(_: Any, vector: Any, times: Any) -> Any:
    """The whole vector, `times` times over."""

    def emit(code: IrBuilder, vector: Any, _: Any) -> Any:
        return code.join([vector] * times.literal_value)

    return Vector(vector.dtype, vector.lanes * times.literal_value)(vector, times), lowering(emit)


@operation
def spread(_: Any, vector: Any, times: Any) -> Any:
    """Each lane, `times` times over."""

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        return code.pick(value, (i // times.literal_value for i in range(code.result.lanes)))

    return Vector(vector.dtype, vector.lanes * times.literal_value)(vector, times), lowering(emit)


@operation
def deinterleave(_: Any, vector: Any, run: Any) -> Any:
    """Two vectors of half the length, which take `run` lanes each in turn."""
    half = Vector(vector.dtype, vector.lanes // 2)

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        return code.context.make_tuple(
            code.ir, code.result, code.deinterleave(value, run.literal_value)
        )

    return types.UniTuple(half, 2)(vector, run), lowering(emit)


@operation
def transpose(_: Any, vector: Any, columns: Any) -> Any:
    """Of a matrix whose rows lie end to end. Both sides are powers of two."""
    width, per_register = columns.literal_value, 8 * REGISTER_BYTES // vector.dtype.bitwidth
    size = min(per_register, vector.lanes // 2)
    places = [at % width * (vector.lanes // width) + at // width for at in range(vector.lanes)]

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        # Each round sorts the lanes of pairs of registers by the places that they are bound for.
        parts = code.cut(value, vector.lanes // size)
        registers = [(places[i * size : (i + 1) * size], part) for i, part in enumerate(parts)]
        for _ in range(len(parts).bit_length() - 1):
            halves: list[list[Any]] = [[], []]
            for (held, a), (more, b) in zip(registers[::2], registers[1::2], strict=True):
                both = held + more
                order = sorted(range(2 * size), key=both.__getitem__)
                for half, lanes in zip(halves, (order[:size], order[size:]), strict=True):
                    half.append(([both[i] for i in lanes], code.pick(a, lanes, b)))
            registers = halves[0] + halves[1]
        return code.join([part for _, part in sorted(registers, key=lambda pair: pair[0])])

    return vector(vector, columns), lowering(emit)


@operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same values in another type: from float to float, or from integer to either."""
    target = Vector(dtype.instance_type, vector.lanes)
    wider = target.dtype.bitwidth > vector.dtype.bitwidth
    if is_float(vector):
        step = "fpext" if wider else "fptrunc"
    elif is_float(target):
        step = "sitofp" if vector.dtype.signed else "uitofp"
    else:
        step = ("sext" if vector.dtype.signed else "zext") if wider else "trunc"

    def emit(code: IrBuilder, vector: Any, _: Any) -> Any:
        return getattr(code.ir, step)(vector, code.type_of(target))

    return target(vector, dtype), lowering(emit)


@operation
def view(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits in another type; for a scalar too."""
    target = dtype.instance_type
    if isinstance(value, Vector):
        target = Vector(target, value.lanes * value.dtype.bitwidth // target.bitwidth)

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        return code.ir.bitcast(value, code.type_of(target))

    return target(value, dtype), lowering(emit)


@operation
def as_bits(_: Any, mask: Any) -> Any:
    """The result of a comparison as an integer, with the first lane in the lowest bit."""

    def emit(code: IrBuilder, mask: Any) -> Any:
        return code.ir.zext(code.ir.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))

    return types.int64(mask), lowering(emit)
