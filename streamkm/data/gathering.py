"""Bringing a sample together, within the budget."""

from itertools import accumulate

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.comm import Comm
from streamkm.base.engine import Scratch
from streamkm.base.sizes import MIB

ROUND_BYTES = 8 * MIB
ROWS_AT_ONCE = 1 << 16  # Of an array that may be in a file, and must not all come into memory.


def gather_at(values: Array, indices: Array, scratch: Scratch) -> Array:
    """`values[indices]`, for ascending indices. Any of the three may be in a file."""
    taken, done = scratch.array(len(indices), values.dtype), 0
    while done < len(indices):
        near = indices[done : done + ROWS_AT_ONCE]
        near = near[: np.searchsorted(near, near[0] + 16 * ROWS_AT_ONCE)]
        taken[done : done + len(near)] = values[near]
        scratch.release(taken[done : done + len(near)], values[near[0] : near[-1] + 1], near)
        done += len(near)
    return taken


def gather(own: Array, comm: Comm, scratch: Scratch) -> Array:
    """On the first rank, the arrays of all ranks end to end; on the others, their own."""
    if comm.size == 1:
        return own
    counts = comm.allgather(len(own))
    row_items = own.shape[1] if own.ndim == 2 else 1
    whole = scratch.array(sum(counts) * row_items * (comm.rank == 0), own.dtype)
    whole = whole.reshape(-1, *own.shape[1:])
    step = max(ROUND_BYTES // (comm.size * row_items * own.itemsize), 1)
    for first in range(0, max(counts), step):
        parts = comm.exchange([own[first : first + step], *[own[:0]] * (comm.size - 1)])
        for start, part in zip(accumulate(counts, initial=first), parts, strict=False):
            whole[start : start + len(part)] = part
            scratch.release(whole[start : start + len(part)], own[first : first + step])
    return own if comm.rank else whole
