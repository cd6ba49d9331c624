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
def load_at(_: Any, address: Any, stride: Any, indices: Any, dtype: Any, count: Any) -> Any:
    """Eight values at `address + stride × index`, for each index.

    Those past `count` are zero, and their memory is not touched.
    """
    run = Vector(dtype.instance_type, 8)

    def emit(code: IrBuilder, address: Any, stride: Any, indices: Any, _: Any, count: Any) -> Any:
        kind, build = code.type_of(run), code.ir
        starts = (build.add(address, build.mul(stride, index)) for index in _each(code, indices))
        pointers = [build.inttoptr(start, kind.as_pointer()) for start in starts]
        result = cgutils.alloca_once(build, code.type_of(code.result))
        with build.if_else(build.icmp_signed(">=", count, count.type(8)), True) as branches:
            with branches[0]:
                build.store(code.join([build.load(at, align=1) for at in pointers]), result)
            with branches[1]:
                limit = code.splat(count, types.intp, Vector(types.int32, 8))
                wanted = build.icmp_signed("<", limit.type(list(range(8))), limit)
                name = f"llvm.masked.load.{suffix(run)}.p0"
                parts = [code.call(name, kind, at, I32(1), wanted, kind(None)) for at in pointers]
                build.store(code.join(parts), result)
        return build.load(result)

    vector = Vector(run.dtype, 8 * indices.lanes)
    return vector(types.intp, types.intp, indices, dtype, types.intp), lowering(emit)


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


def _scattering(adds: bool) -> Any:
    """An operation that gives each index in turn an equal run of a vector, at `index + offset`."""

    def typer(_: Any, array: Any, indices: Any, offset: Any, vector: Any) -> Any:
        def emit(code: IrBuilder, array: Any, indices: Any, offset: Any, vector: Any) -> None:
            runs = code.cut(vector, indices.type.count)
            for index, run in zip(_each(code, indices), runs, strict=True):
                pointer = code.pointer(array, code.ir.add(index, offset), run.type)
                total = code.ir.add(code.ir.load(pointer, align=1), run) if adds else run
                code.ir.store(total, pointer, align=1)

        return types.void(array, indices, types.intp, vector), lowering(emit)

    return operation(typer)


scatter, scatter_add = _scattering(adds=False), _scattering(adds=True)


def _each(code: IrBuilder, indices: Any) -> list[Any]:
    lanes = map(I32, range(indices.type.count))
    return [code.ir.zext(code.ir.extract_element(indices, lane), ir.IntType(64)) for lane in lanes]
