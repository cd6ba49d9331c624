"""A vector type for numba: any number of lanes, which LLVM spreads over the registers.

Operators work lane by lane, and repeat a scalar or a shorter vector on their right. Nothing is
fused or reordered except by `multiply_add`, so the rest rounds as NumPy does. The code is the same
for every processor, and LLVM picks the instructions; only `dot_products` knows of any.
"""
# ruff: noqa: F401

from streamkm.kernels.simd.arithmetic import (
    fold_max,
    fold_min,
    fold_sum,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    where,
)
from streamkm.kernels.simd.dot_products import (
    add_byte_products,
    add_quad_products,
    add_runs,
    pair_products,
)
from streamkm.kernels.simd.lanes import (
    as_bits,
    convert,
    count_up,
    deinterleave,
    iota,
    lane,
    repeat,
    splat,
    spread,
    transpose,
    view,
)
from streamkm.kernels.simd.load_store import (
    gather,
    gather_runs,
    load,
    load_at,
    prefetch,
    scatter,
    scatter_add,
    store,
)
