"""Copying sparse rows into a store. A first pass counts them, so that ranks know their places."""

from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.settings import StoreOptions
from streamkm.core.sparse_rows import starts_of
from streamkm.data.blocks import BlockReader
from streamkm.engines.interface import Block
from streamkm.jobs.job import Job
from streamkm.jobs.store_conversion import OpenWriter, StoreConverter
from streamkm.output.target import ArrayWriter, copy_ids, overlaps
from streamkm.runtime.passes import Pass
from streamkm.storage.container.array_spec import ArraySpec, chunk_rows_for
from streamkm.storage.table import Table


def converter_for(table: Table, store_options: StoreOptions) -> StoreConverter:
    return (SparseConverter if table.is_sparse else StoreConverter)(table, store_options)


class SparseConverter(StoreConverter):
    def write(self, job: Job, open_writer: OpenWriter, provenance: dict[str, Any]) -> None:
        table, runtime, owned = self._table, job.runtime, self._table.rows_of(job.runtime.comm)
        lengths, room = runtime.scratch.zeros(len(owned), np.int32), runtime.memory.free // 2
        blocks = BlockReader(table, owned, runtime, 1, keep_bytes=room, passes=job.passes)

        def count(block: Block) -> None:
            lengths[block.rows] = np.diff(block.stored.starts)
            first = owned.start + block.rows.start
            self._add(first, self._cast(block.stored, first))

        runtime.progress.begin("counting entries", len(owned))
        with blocks.resumable(["entries"], [lengths], self._totals) as counting:
            blocks.map(count, resumable=counting)
        firsts = starts_of(np.array([lengths[rows].sum() for rows in blocks.slices], np.int64))
        totals = runtime.comm.allgather(int(firsts[-1]))
        firsts += sum(totals[: runtime.comm.rank])
        writer = open_writer(self._arrays(sum(totals)), None)

        def copy(block: Block) -> None:
            rows, at = block.stored, firsts[block.number]
            first = owned.start + block.rows.start
            writer.put("data", at, rows.values)
            writer.put("indices", at, rows.columns)
            writer.put("indptr", first + 1, at + rows.starts[1:])
            if table.id_width:
                copy_ids(table, owned[block.rows], writer)
            timer.tick()

        runtime.progress.begin("converting", len(owned))
        with job.writing_rows(writer) as timer:
            if runtime.comm.rank == 0:  # An array cannot be empty.
                for name in ("indptr",) if sum(totals) else ("indptr", "indices", "data"):
                    writer.put(name, 0, np.zeros(1))
            blocks.map(copy, resumable=_Unwritten(writer, blocks, firsts))
        self._finish(runtime, writer, counting, provenance | {"columns": table.shape[1]})

    def _arrays(self, entries: int) -> dict[str, ArraySpec]:
        count, entries = self._table.shape[0], max(entries, 1)
        chunk = chunk_rows_for(entries, self._dtype.itemsize)
        return {
            "data": ArraySpec((entries,), self._dtype, chunk, self._compress),
            "indices": ArraySpec((entries,), "int32", chunk, self._compress),
            "indptr": ArraySpec((count + 1,), "int64", self._chunk, self._compress),
            **self._ids(self._chunk),
        }


class _Unwritten(Pass):
    """The blocks that earlier attempts have not written whole. `firsts` count their entries."""

    is_resumed = True

    def __init__(self, writer: ArrayWriter, blocks: BlockReader, firsts: Array) -> None:
        self._rows = writer.pending("indptr", "ids")
        self._entries = writer.pending("data", "indices")
        edges = [*(rows.start for rows in blocks.slices), blocks.count]
        self._first, self._entry_at = blocks.owned.start, dict(zip(edges, firsts, strict=True))

    def pending(self, rows: slice) -> list[slice]:
        own = range(self._first + rows.start, self._first + rows.stop + 1)
        entries = range(self._entry_at[rows.start], self._entry_at[rows.stop])
        return [rows] * (overlaps(self._rows, own) or overlaps(self._entries, entries))
