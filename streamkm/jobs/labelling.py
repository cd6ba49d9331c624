"""Writing each row's label, distance and id into a run, from all ranks at once."""

from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, EngineFactory
from streamkm.base.settings import Predicting
from streamkm.base.sums import new_ledger, total
from streamkm.base.table import Table
from streamkm.data.blocks import PROBE_ROWS, Blocks
from streamkm.data.dataset import Dataset
from streamkm.data.survey import check_magnitude, incomplete_row
from streamkm.jobs.job import Job
from streamkm.jobs.model import Model
from streamkm.jobs.workplace import Filling, copy_ids
from streamkm.kernels.sums import enter_all
from streamkm.storage.containers import ArraySpec, chunk_rows_for


def write_assignment(job: Job, data: Dataset) -> Filling:
    """The labels that the dataset's last assignment left with its engine."""
    table = data.blocks.table
    writer = job.workplace.writer(_arrays(table, top=1))

    def write(rows: slice) -> None:
        labels, squared = data.labels[rows], data.squared[rows]
        writer.put("labels", data.first + rows.start, labels)
        writer.put("distances", data.first + rows.start, np.sqrt(squared))
        job.runtime.progress.advance(len(labels))
        pacer.tick()

    data.begin("writing labels")
    with job.filling(writer) as pacer:
        job.runtime.workers.map(write, data.blocks.spans)
        _copy_ids(job, table, job.share_of(writer.pending()), writer)
    return writer


class Labeller:
    """Labels a table in one pass, keeping nothing for each row. It goes on after a kill."""

    def __init__(
        self,
        model: Model,
        make_engine: EngineFactory,
        predicting: Predicting,
        weights: Table | None = None,
    ) -> None:
        self._model, self._make_engine = model, make_engine
        self._predicting, self._weights = predicting, weights
        self._adding = Lock()
        self._ledger, self.sizes = new_ledger(), np.zeros(len(model.centers), np.int64)

    @property
    def inertia(self) -> float:
        return total(self._ledger)

    def write(self, job: Job, table: Table) -> Filling:
        writer = job.workplace.writer(_arrays(table, self._predicting.top), self._add_up)
        own = job.share_of(writer.pending())
        job.runtime.progress.begin("labelling", sum(map(len, own)))
        with job.filling(writer) as self._pacer:
            for rows in own:
                self._label(job, table, rows, writer)
        job.runtime.comm.add_up(self.sizes)
        job.runtime.comm.add_up(self._ledger)
        return writer

    def _label(self, job: Job, table: Table, rows: range, writer: Filling) -> None:
        centers, top = self._model.centers, self._predicting.top
        blocks = Blocks(table, rows, job.runtime, len(centers), top=top, revisited=False)
        probe = centers[:: -(-len(centers) // PROBE_ROWS)]
        nearest = self._make_engine(blocks, self._model.normalization, probe).ranker(centers, top)

        def label(block: Block) -> None:
            start = rows.start + block.rows.start
            check_magnitude(block.stored, table)
            labels, squared = nearest(block, None)
            if self._predicting.missing == "error" and labels.min() < 0:
                raise incomplete_row(table, start + int(labels.min(axis=1).argmin()))
            distances = np.sqrt(squared)
            writer.put("labels", start, labels[:, 0])
            writer.put("distances", start, distances[:, 0])
            if top > 1:
                writer.put("top_labels", start, labels)
                writer.put("top_distances", start, distances)
            if table.id_width:
                copy_ids(table, range(start, start + len(labels)), writer)
            self._pacer.tick()

        blocks.map(label)

    def _add_up(self, name: str, start: int, values: Array) -> None:
        """From what is stored, since that is all that an earlier attempt leaves."""
        if name == "labels":
            sizes = np.bincount(values + 1, minlength=len(self.sizes) + 1)[1:]
            with self._adding:
                self.sizes += sizes
        elif name == "distances":
            losses = np.square(values)
            if self._weights:
                losses *= self._weights.read(start, start + len(values))[:, 0]
            with self._adding:
                enter_all(self._ledger, losses)


def _arrays(table: Table, top: int) -> Mapping[str, ArraySpec]:
    count = table.shape[0]
    chunk = chunk_rows_for(count, 8 * top + table.id_width)
    shapes: dict[str, tuple[tuple[int, ...], str]]
    shapes = {"labels": ((count,), "int32"), "distances": ((count,), "float64")}
    if top > 1:
        shapes |= {
            "top_labels": ((count, top), "int32"),
            "top_distances": ((count, top), "float64"),
        }
    if table.id_width:
        shapes["ids"] = ((count,), f"S{table.id_width}")
    return {name: ArraySpec(shape, dtype, chunk) for name, (shape, dtype) in shapes.items()}


def _copy_ids(job: Job, table: Table, ranges: Sequence[range], writer: Filling) -> None:
    if table.id_width:
        length = chunk_rows_for(table.shape[0], table.id_width)
        job.runtime.workers.map(
            lambda span: copy_ids(table, span, writer),
            [span for rows in ranges for span in table.spans(rows, length)],
        )
