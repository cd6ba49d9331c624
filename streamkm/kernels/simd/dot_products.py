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
        lanes = a.type.count
        wide = ir.VectorType(I32, lanes)
        products = code.ir.mul(code.ir.sext(a, wide), code.ir.sext(b, wide))
        return code.ir.add(*(code.pick(products, range(side, lanes, 2)) for side in (0, 1)))

    return Vector(types.int32, a.lanes // 2)(a, b), lowering(emit)


@operation
def add_byte_products(_: Any, partial: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `partial` the products of the bytes in the same bits of the others."""
    bits = 8 * REGISTER_BYTES

    def one_register(code: IrBuilder, partial: Any, *factors: Any) -> Any:
        # LLVM 22 changed the operands of VNNI from words to bytes.
        words = HAS_VNNI and binding.llvm_version_info[0] < 22
        kind = partial.type if words else ir.VectorType(ir.IntType(8), REGISTER_BYTES)
        operands = [code.ir.bitcast(factor, kind) for factor in factors]
        if HAS_VNNI:
            return code.call(f"llvm.x86.avx512.vpdpbusd.{bits}", partial.type, partial, *operands)
        name = "llvm.x86.avx512.pmaddubs.w.512" if bits == 512 else "llvm.x86.avx2.pmadd.ub.sw"
        return code.ir.add(partial, code.call(name, partial.type, *operands))

    def emit(code: IrBuilder, *values: Any) -> Any:
        if not HAS_BYTE_PRODUCTS:
            return values[0]  # Kernels never take this path.
        count = partial.lanes * partial.dtype.bitwidth // bits
        registers = zip(*(code.cut(value, count) for value in values), strict=True)
        return code.join([one_register(code, *parts) for parts in registers])

    return partial(partial, unsigned, signed), lowering(emit)


@operation
def add_runs(_: Any, vector: Any, lanes: Any) -> Any:
    """Sums of neighbouring integers, as so many lanes of int32."""

    def emit(code: IrBuilder, value: Any, _: Any) -> Any:
        if vector.dtype.bitwidth < 32:
            value = code.ir.sext(value, ir.VectorType(I32, vector.lanes))
        while (count := value.type.count) > lanes.literal_value:
            value = code.ir.add(*(code.pick(value, range(side, count, 2)) for side in (0, 1)))
        return value

    return Vector(types.int32, lanes.literal_value)(vector, lanes), lowering(emit)
