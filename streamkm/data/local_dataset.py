"""A sample that one rank holds whole, for methods of many small steps that need no collectives."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from typing import TypeVar

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB
from streamkm.core.sparse_rows import starts_of
from streamkm.data.blocks import BlockReader, sample_table
from streamkm.data.dataset import Dataset
from streamkm.engines.interface import Block
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.context import Runtime
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchArray
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.arrays.sparse_table import Compressed, SparseTable
from streamkm.storage.table import Table

T = TypeVar("T")

MESSAGE_BYTES = 8 * MIB


class LocalDataset(Dataset):
    """All rows are complete, and few enough for whole arrays with a value for each."""

    def all_weights(self) -> Array:
        return self.weights_of(slice(0, self.count))

    def nearest(self, centers: Array, m: int, limits: Array | None = None) -> tuple[Array, Array]:
        """What `Engine.top_k` finds, for all rows."""
        find = self.engine.top_k(centers, m)
        parts = self.map(lambda block: find(block, None if limits is None else limits[block.rows]))
        labels, squared = zip(*parts, strict=True)
        return np.concatenate(labels), np.concatenate(squared)


def gather_and_run(sample: Dataset, work: Callable[[LocalDataset], Iterator[T]]) -> Iterator[T]:
    """Gather complete rows on the first rank, and give all ranks what `work` yields from them."""
    runtime, comm = sample.blocks.runtime, sample.blocks.runtime.comm
    table = _gathered_table(sample.blocks)
    weights = None if sample.weights is None else gather(sample.weights, runtime)
    # The other ranks of the node sleep meanwhile, so this one has their cores.
    with closing(ThreadPool(runtime.pool.threads * comm.node_size, comm.check)) as pool:
        serial = replace(runtime, comm=SerialComm(comm.check), pool=pool, progress=Progress())
        blocks = BlockReader.over(table, serial, sample.config.k)
        results = work(LocalDataset(blocks, sample.config, weights)) if comm.rank == 0 else iter(())
        while (result := comm.on_root(lambda: next(results, None))) is not None:
            yield result


def _gathered_table(blocks: BlockReader) -> Table:
    if not blocks.is_sparse:
        return sample_table(gather(blocks.whole(), blocks.runtime))
    runtime, zeros = blocks.runtime, blocks.runtime.scratch.zeros
    lengths = np.hstack([np.empty(0, int), *blocks.map(lambda block: np.diff(block.stored.starts))])
    starts = starts_of(lengths)
    values, columns = zeros(starts[-1], blocks.dtype), zeros(starts[-1], np.int32)

    def copy(block: Block) -> None:
        own = slice(starts[block.rows.start], starts[block.rows.stop])
        values[own], columns[own] = block.stored.values, block.stored.columns

    blocks.map(copy)
    ends = starts_of(gather(ScratchArray(lengths), runtime)[:])
    parts = Compressed.in_memory(
        gather(values, runtime), gather(columns, runtime), ends, blocks.width
    )
    return SparseTable(parts, "the sample")


def gather(own: ScratchArray, runtime: Runtime) -> ScratchArray:
    """On the first rank, the arrays of all ranks end to end; on the others, their own."""
    if (comm := runtime.comm).size == 1:
        return own
    counts = comm.allgather(len(own))
    whole = runtime.scratch.zeros((sum(counts) * (comm.rank == 0), *own.shape[1:]), own.dtype)
    step = max(MESSAGE_BYTES // (comm.size * math.prod(own.shape[1:]) * own.dtype.itemsize), 1)
    for first in range(0, max(counts), step):
        parts = comm.alltoall([own[first : first + step], *[own[:0]] * (comm.size - 1)])
        for start, part in zip(accumulate(counts, initial=first), parts, strict=False):
            whole[start : start + len(part)] = part
    return own if comm.rank else whole
