"""Copying a table into a store."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, as_rows
from streamkm.core.errors import StreamkmError
from streamkm.core.settings import StoreOptions
from streamkm.core.sparse_rows import Rows, SparseRows, held_values
from streamkm.data.statistics import MOMENT_BYTES, StatisticsCollector
from streamkm.jobs.job import Job
from streamkm.jobs.memory_needs import require_for_store
from streamkm.output.target import ArrayWriter, Inspect, copy_ids
from streamkm.runtime.context import Runtime
from streamkm.runtime.passes import Pass, Totals
from streamkm.storage.arrays.stored_array import chunk_parts
from streamkm.storage.container.array_spec import ArraySpec, chunk_rows_for
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.table import Table

WIDEST_WITH_MOMENTS = 4096  # Exact moments take 4 KB a column. Past this, `standard` costs a pass.


OpenWriter = Callable[[Mapping[str, ArraySpec], Inspect | None], ArrayWriter]


class StoreConverter:
    """Copies a table into a store, and takes the statistics of the stored rows."""

    def __init__(self, table: Table, store_options: StoreOptions) -> None:
        self._table, self._dtype = table, np.dtype(store_options.dtype or table.dtype)
        (count, width), self._compress = table.shape, store_options.compress
        self._row_bytes = table.row_bytes * self._dtype.itemsize // table.dtype.itemsize
        self._chunk = chunk_rows_for(count, self._row_bytes + table.id_width)
        self._moments = range(width if width <= WIDEST_WITH_MOMENTS else 0)
        self._collector = StatisticsCollector(count, self._moments)
        self._missing: list[int] = []

    def require_memory(self, runtime: Runtime) -> None:
        row_bytes = self._row_bytes + self._table.id_width
        require_for_store(runtime, self._table, row_bytes, len(self._moments) * MOMENT_BYTES)

    def write(self, job: Job, open_writer: OpenWriter, provenance: dict[str, Any]) -> None:
        table, runtime = self._table, job.runtime
        arrays = {"rows": ArraySpec(table.shape, self._dtype, self._chunk, self._compress)}
        writer = open_writer(arrays | self._ids(self._chunk), self._inspect)
        segments = [
            segment
            for rows in job.share_of(table, writer.pending())
            for segment in self._segments(rows)
        ]
        runtime.progress.begin("converting", sum(map(len, segments)))

        def copy(segment: range) -> None:
            writer.put(
                "rows",
                segment.start,
                self._cast(table.read(segment.start, segment.stop), segment.start),
            )
            if table.id_width:
                copy_ids(table, segment, writer)
            runtime.progress.advance(len(segment))
            timer.tick()

        with (
            job.passes.resumable(["conversion"], range(0), totals=self._totals) as inspection,
            job.writing_rows(writer, inspection) as timer,
        ):
            runtime.pool.map(copy, segments)
        self._finish(runtime, writer, inspection, provenance)

    def _ids(self, chunk: int) -> dict[str, ArraySpec]:
        count, width = self._table.shape[0], self._table.id_width
        return {"ids": ArraySpec((count,), f"S{width}", chunk, self._compress)} if width else {}

    def _inspect(self, name: str, start: int, values: Array) -> None:
        if name == "rows":
            self._add(start, as_rows(values))

    def _add(self, start: int, rows: Rows) -> None:
        if self._collector.add(start, rows):
            self._missing.append(int(np.isnan(held_values(rows)).sum()))

    def _finish(
        self, runtime: Runtime, writer: ArrayWriter, inspection: Pass, provenance: dict[str, Any]
    ) -> None:
        for *totals, missing in inspection.inherited():
            self._collector.add_totals(totals)
            self._missing.append(int(missing))
        attributes = StoreAttributes(
            **provenance,
            survey=asdict(self._collector.finish(runtime.comm)),
            missing_cells=sum(runtime.comm.allgather(sum(self._missing))),
        )
        writer.finish({}, attributes.to_json())

    def _totals(self) -> Totals:
        return *self._collector.totals(), np.array(sum(self._missing))

    def _segments(self, rows: range) -> list[range]:
        """Where the input allows, these are the store's chunks, which then need no assembling."""
        if self._table.decoded:
            return list(self._table.segments(rows, self._chunk))
        parts = chunk_parts(rows.start, rows.stop, self._chunk)
        return [range(start, stop) for _, start, stop in parts]

    def _cast(self, rows: Rows, first: int) -> Rows:
        if rows.dtype == self._dtype:
            return rows
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = rows.astype(self._dtype)
        infinite = np.isinf(held_values(narrow))
        if infinite.any() and len(found := np.argwhere(infinite & ~np.isinf(held_values(rows)))):
            row = rows.numbers[found[0, 0]] if isinstance(rows, SparseRows) else found[0, 0]
            raise StreamkmError(
                f"Row {first + row} of {self._table.name}, counting from 0, has the value "
                f"{held_values(rows)[*found[0]]:g}, which {self._dtype} cannot hold. "
                "Choose a wider --dtype."
            )
        return narrow
