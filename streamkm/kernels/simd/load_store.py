"""Vectors from and to memory. Arrays are contiguous, and indexed as if flat."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamkm.kernels.simd.vector_type import I32, IrBuilder, Vector, lowering, operation, suffix


@operation
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(code: IrBuilder, array: Any, index: Any, _: Any) -> Any:
        return code.ir.load(code.pointer(array, index, code.type_of(code.result)), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), lowering(emit)


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The vector's bits, whatever the array's type."""

    def emit(code: IrBuilder, array: Any, index: Any, vector: Any) -> None:
        code.ir.store(vector, code.pointer(array, index, vector.type), align=1)

    return types.void(array, types.intp, vector), lowering(emit)


@operation
def load_at(_: Any, address: Any, dtype: Any, lanes: Any, count: Any) -> Any:
    """From a raw address. Lanes past `count` are zero, and their memory is not touched."""

    def emit(code: IrBuilder, address: Any, _: Any, __: Any, count: Any) -> Any:
        kind, lanes = code.type_of(code.result), code.result.lanes
        pointer = code.ir.inttoptr(address, kind.as_pointer())
        result = cgutils.alloca_once(code.ir, kind)
        with code.ir.if_else(code.ir.icmp_signed(">=", count, count.type(lanes)), True) as branches:
            with branches[0]:
                code.ir.store(code.ir.load(pointer, align=1), result)
            with branches[1]:
                limit = code.splat(count, types.intp, Vector(types.int32, lanes))
                wanted = code.ir.icmp_signed("<", limit.type(list(range(lanes))), limit)
                name = f"llvm.masked.load.{suffix(code.result)}.p0"
                code.ir.store(code.call(name, kind, pointer, I32(1), wanted, kind(None)), result)
        return code.ir.load(result)

    vector = Vector(dtype.instance_type, lanes.literal_value)
    return vector(types.intp, dtype, lanes, types.intp), lowering(emit)


@operation
def prefetch(_: Any, address: Any) -> Any:
    def emit(code: IrBuilder, address: Any) -> None:
        pointer = code.ir.inttoptr(address, ir.IntType(8).as_pointer())
        code.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(types.intp), lowering(emit)


@operation
def gather_runs(_: Any, array: Any, indices: Any, offset: Any, run: Any, times: Any) -> Any:
    """For each index, the `run` values at `index + offset`, repeated `times` times."""
    length, repeats = run.literal_value, times.literal_value

    def emit(code: IrBuilder, array: Any, indices: Any, offset: Any, _: Any, __: Any) -> Any:
        # A short run is loaded as one integer, which makes the repeat a single broadcast.
        bits = code.result.dtype.bitwidth * length
        words = ir.VectorType(ir.IntType(min(bits, 64)), -(-bits // 64))
        parts = []
        for index in _each(code, indices):
            value = code.ir.load(code.pointer(array, code.ir.add(index, offset), words), align=1)
            parts.append(code.pick(value, [*range(words.count)] * repeats))
        return code.ir.bitcast(code.join(parts), code.type_of(code.result))

    vector = Vector(array.dtype, indices.lanes * length * repeats)
    return vector(array, indices, types.intp, run, times), lowering(emit)


@operation
def gather(_: Any, array: Any, indices: Any) -> Any:
    def emit(code: IrBuilder, array: Any, indices: Any) -> Any:
        vector = code.type_of(code.result)(None)
        for lane, index in enumerate(_each(code, indices)):
            value = code.ir.load(code.pointer(array, index, vector.type.element))
            vector = code.ir.insert_element(vector, value, I32(lane))
        return vector

    return Vector(array.dtype, indices.lanes)(array, indices), lowering(emit)


@operation
def scatter(_: Any, array: Any, indices: Any, vector: Any) -> Any:
    def emit(code: IrBuilder, array: Any, indices: Any, vector: Any) -> None:
        for lane, index in enumerate(_each(code, indices)):
            value = code.ir.extract_element(vector, I32(lane))
            code.ir.store(value, code.pointer(array, index, value.type))

    return types.void(array, indices, vector), lowering(emit)


def _each(code: IrBuilder, indices: Any) -> list[Any]:
    lanes = map(I32, range(indices.type.count))
    return [code.ir.zext(code.ir.extract_element(indices, lane), ir.IntType(64)) for lane in lanes]
