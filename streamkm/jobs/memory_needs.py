"""What each job cannot do without, as stated to the memory plan before any row is read."""

import math

from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.messages import counted
from streamkm.runtime import memory_plan
from streamkm.runtime.context import Runtime
from streamkm.storage.arrays.sparse_table import SEGMENT_ENTRIES
from streamkm.storage.container.array_spec import chunk_rows_for
from streamkm.storage.table import Table

CHUNKS_PER_THREAD = 2  # On each thread: the parts of a chunk, and the whole.
ROWS_A_GROUP = 32


def require_for_labels(
    runtime: Runtime,
    table: Table,
    k: int,
    top: int = 1,
    init_bytes: int | None = None,
    probes: int | None = None,
    is_limited: bool = False,
) -> None:
    """`init_bytes` is the working space of the initializer, if the job fits centers."""
    count, width = table.shape
    if probes:  # A block's rows share the reading of each group's centers.
        each_row = table.row_bytes + memory_plan.PER_BLOCK_ROW
        runtime.memory.enlarge_blocks(ROWS_A_GROUP * math.isqrt(k) * each_row)
    length = min(runtime.memory.block_rows(table.row_bytes, top), count)
    # A thread works on one block, and another is read ahead for it.
    block = length * (2 * table.row_bytes + memory_plan.PER_BLOCK_ROW * top)
    block += length * (2 * width + 16 * min(probes, math.isqrt(k) + 1)) if probes else 0
    kernels = min(width * 256, 4 * MIB) + width * memory_plan.PER_COLUMN
    entries = None
    if table.is_sparse:  # A block's limbs are made and added up, and the centers' columns counted.
        entries = int(count * table.row_entries)
        kernels = 96 * min(int(length * table.row_entries), SEGMENT_ENTRIES) + 32 * width
    chunks = _chunks(count, memory_plan.PER_LABEL * top + table.id_width)
    held = memory_plan.for_centers(k, width, init_bytes is not None, entries) | _lists(
        runtime, table, length
    )
    if is_limited:  # The counts of margins, and the rows near a border.
        held["size limits"] = 3 * KIB * k + 200 * min(memory_plan.most_border_rows(k), count)
        block += KIB * k + length * 2 * memory_plan.PER_BLOCK_ROW
    runtime.memory.require(held, init_bytes or 0, table.read_bytes + block + kernels + chunks)


def require_for_store(runtime: Runtime, table: Table, row_bytes: int, moments: int) -> None:
    """`row_bytes` are those of a stored row with its id, and `moments` its columns' sums."""
    length = chunk_rows_for(table.shape[0], row_bytes)
    each_thread = length * table.row_bytes + _chunks(table.shape[0], row_bytes) + moments
    runtime.memory.require(_lists(runtime, table, length), moments, table.read_bytes + each_thread)


def require_for_report(runtime: Runtime, count: int, k: int, width: int) -> None:
    clusters = {
        f"{counted(k, 'cluster')} of {counted(width, 'column')}": k * (32 * width + 12 * KIB)
    }
    runtime.memory.require(
        clusters, working=min(count, 3000, max(2**21 // width, 16 * k)) * width * 24
    )


def _chunks(count: int, row_bytes: int) -> int:
    return CHUNKS_PER_THREAD * chunk_rows_for(count, row_bytes) * row_bytes


def _lists(runtime: Runtime, table: Table, length: int) -> dict[str, int]:
    blocks = (table.shape[0] // length + len(table.segment_starts)) // runtime.comm.size
    return {counted(table.shape[0], "row"): blocks * memory_plan.PER_BLOCK}
