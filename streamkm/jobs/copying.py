"""Copying a table into a store."""

from dataclasses import asdict
from typing import Any

import numpy as np

from streamkm.base.arrays import Array, as_rows
from streamkm.base.errors import StreamkmError
from streamkm.base.runtime import Runtime
from streamkm.base.settings import Storing
from streamkm.base.table import Table
from streamkm.data.survey import MOMENT_BYTES, Surveyor
from streamkm.jobs.job import Job
from streamkm.jobs.needs import require_for_store
from streamkm.jobs.workplace import Filling, copy_ids
from streamkm.storage.containers import ArraySpec, chunk_rows_for
from streamkm.storage.schema import StoreAttributes
from streamkm.storage.stored import chunk_parts

WIDEST_WITH_MOMENTS = 4096  # Exact moments take 4 KB a column. Past this, `standard` costs a pass.


class Copier:
    """Copies a table into a store, and surveys the rows as they were stored."""

    def __init__(self, table: Table, storing: Storing) -> None:
        self._table, self._dtype = table, np.dtype(storing.dtype or table.dtype)
        count, width = table.shape
        self._chunk = chunk_rows_for(count, width * self._dtype.itemsize + table.id_width)
        self.arrays = {"rows": ArraySpec(table.shape, self._dtype, self._chunk, storing.compress)}
        if table.id_width:
            ids = ArraySpec((count,), f"S{table.id_width}", self._chunk, storing.compress)
            self.arrays["ids"] = ids
        self._moments = range(width if width <= WIDEST_WITH_MOMENTS else 0)
        self._surveyor = Surveyor(count, self._moments)
        self._missing: list[int] = []

    def require_memory(self, runtime: Runtime) -> None:
        row_bytes = self._table.shape[1] * self._dtype.itemsize + self._table.id_width
        require_for_store(runtime, self._table, row_bytes, len(self._moments) * MOMENT_BYTES)

    def inspect(self, name: str, start: int, values: Array) -> None:
        if name == "rows" and self._surveyor.add(start, as_rows(values)):
            self._missing.append(int(np.isnan(values).sum()))

    def fill(self, job: Job, writer: Filling, provenance: dict[str, Any]) -> None:
        table, runtime = self._table, job.runtime
        spans = [span for rows in job.share_of(writer.pending()) for span in self._spans(rows)]
        runtime.progress.begin("converting", sum(map(len, spans)))

        def copy(span: range) -> None:
            writer.put("rows", span.start, self._cast(table.read(span.start, span.stop), span))
            if table.id_width:
                copy_ids(table, span, writer)
            runtime.progress.advance(len(span))
            pacer.tick()

        with job.filling(writer) as pacer:
            runtime.workers.map(copy, spans)
        attributes = StoreAttributes(
            **provenance,
            survey=asdict(self._surveyor.finish(runtime.comm)),
            missing_cells=sum(runtime.comm.allgather(sum(self._missing))),
            facts=dict(table.facts),
        )
        writer.finish({}, attributes.to_json())

    def _spans(self, rows: range) -> list[range]:
        """Where the input allows, these are the store's chunks, which then need no assembling."""
        if self._table.decoded:
            return list(self._table.spans(rows, self._chunk))
        parts = chunk_parts(rows.start, rows.stop, self._chunk)
        return [range(start, stop) for _, start, stop in parts]

    def _cast(self, rows: Array, span: range) -> Array:
        if rows.dtype == self._dtype:
            return rows
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = rows.astype(self._dtype)
        infinite = np.isinf(narrow)
        if infinite.any() and len(overflowed := np.argwhere(infinite & ~np.isinf(rows))):
            row, column = overflowed[0]
            raise StreamkmError(
                f"Row {span.start + row} of {self._table.name}, counting from 0, has the value "
                f"{rows[row, column]:g}, which {self._dtype} cannot hold. Choose a wider --dtype."
            )
        return narrow
