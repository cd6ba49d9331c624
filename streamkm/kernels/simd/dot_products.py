"""Integer dot products: all that depends on the processor."""

from typing import Any

from llvmlite import binding, ir
from numba import types

from streamkm.kernels.compiler import FEATURES
from streamkm.kernels.simd.vector_type import I32, IrBuilder, Vector, lowering, operation

REGISTER_BYTES = 64 if "+avx512bw" in FEATURES else 32
HAS_BYTE_PRODUCTS = "+avx2" in FEATURES
# With VNNI, four byte products go straight into int32. Without it, two go into int16.
HAS_VNNI = ("+avx512vnni" if REGISTER_BYTES == 64 else "+avxvnni") in FEATURES


@operation
def pair_products(_: Any, a: Any, b: Any) -> Any:
    """a[2i] × b[2i] + a[2i + 1] × b[2i + 1], from int16 to int32: one instruction on x86."""

    def emit(code: IrBuilder, a: Any, b: Any) -> Any:
        wide = ir.VectorType(I32, a.type.count)
        products = code.ir.mul(code.ir.sext(a, wide), code.ir.sext(b, wide))
        return code.ir.add(*code.deinterleave(products, 1))

    return Vector(types.int32, a.lanes // 2)(a, b), lowering(emit)


@operation
def add_byte_products(_: Any, partial: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `partial` the products of the bytes in the same bits of the others."""

    def emit(code: IrBuilder, *values: Any) -> Any:
        # Without the instructions, kernels never take this path.
        return _by_registers(code, *values) if HAS_BYTE_PRODUCTS else values[0]

    return partial(partial, unsigned, signed), lowering(emit)


@operation
def add_runs(_: Any, vector: Any, lanes: Any) -> Any:
    """Sums of neighbouring integers, as so many lanes of int32."""

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        if vector.dtype.bitwidth < 32:
            value = code.ir.sext(value, ir.VectorType(I32, vector.lanes))
        return _add_neighbours(code, value, lanes.literal_value)

    return Vector(types.int32, lanes.literal_value)(vector, lanes), lowering(emit)


@operation
def add_quad_products(_: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each int32 the four products of the bytes in the same lane of the others.

    The signed bytes must be within ±64, so that two products fit in the int16 of AVX2.
    """

    def emit(code: IrBuilder, value: Any, a: Any, b: Any) -> Any:
        if HAS_BYTE_PRODUCTS:
            return _by_registers(code, value, a, b)
        octets, wide = (ir.VectorType(kind, 4 * total.lanes) for kind in (ir.IntType(8), I32))
        a, b = code.ir.bitcast(a, octets), code.ir.bitcast(b, octets)
        products = code.ir.mul(code.ir.zext(a, wide), code.ir.sext(b, wide))
        return code.ir.add(value, _add_neighbours(code, products, total.lanes))

    return total(total, unsigned, signed), lowering(emit)


def _add_neighbours(code: IrBuilder, value: Any, lanes: int) -> Any:
    while value.type.count > lanes:
        value = code.ir.add(*code.deinterleave(value, 1))
    return value


def _by_registers(code: IrBuilder, partial: Any, *factors: Any) -> Any:
    bits = 8 * REGISTER_BYTES

    def one_register(partial: Any, *factors: Any) -> Any:
        # LLVM 22 changed the operands of VNNI from words to bytes.
        words = HAS_VNNI and binding.llvm_version_info[0] < 22
        kind = partial.type if words else ir.VectorType(ir.IntType(8), REGISTER_BYTES)
        operands = [code.ir.bitcast(factor, kind) for factor in factors]
        if HAS_VNNI:
            return code.call(f"llvm.x86.avx512.vpdpbusd.{bits}", partial.type, partial, *operands)
        name = "llvm.x86.avx512.pmaddubs.w.512" if bits == 512 else "llvm.x86.avx2.pmadd.ub.sw"
        sums = code.call(name, ir.VectorType(ir.IntType(16), bits // 16), *operands)
        if partial.type != sums.type:  # Widened at once, or the sums would not fit the registers.
            sums = _add_neighbours(
                code, code.ir.sext(sums, ir.VectorType(I32, bits // 16)), bits // 32
            )
        return code.ir.add(partial, sums)

    count = partial.type.count * partial.type.element.width // bits
    registers = zip(*(code.cut(value, count) for value in (partial, *factors)), strict=True)
    return code.join([one_register(*parts) for parts in registers])
