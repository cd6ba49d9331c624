"""A vector type for numba: any number of lanes, which LLVM spreads over the registers.

Operators work lane by lane, with a scalar standing for all lanes. Nothing is fused or reordered
except by `multiply_add`, so the rest rounds as NumPy does. The code is the same for every
processor, and LLVM picks the instructions; only `products` knows of any.
"""

from streamkm.kernels.vector.arithmetic import maximum, minimum, multiply_add, sqrt, where
from streamkm.kernels.vector.lanes import as_bits, convert, counting, deal, lane, splat, tile, view
from streamkm.kernels.vector.memory import gather, load, load_at, prefetch, scatter, spread, store
from streamkm.kernels.vector.products import add_byte_products, add_runs, pair_products

__all__ = [
    "add_byte_products",
    "add_runs",
    "as_bits",
    "convert",
    "counting",
    "deal",
    "gather",
    "lane",
    "load",
    "load_at",
    "maximum",
    "minimum",
    "multiply_add",
    "pair_products",
    "prefetch",
    "scatter",
    "splat",
    "spread",
    "sqrt",
    "store",
    "tile",
    "view",
    "where",
]
