"""Writing each row's label, distance and id into a run, from all ranks at once."""

from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.exact_sums import new_accumulator, rounded_value
from streamkm.core.settings import PredictOptions
from streamkm.data.blocks import BlockReader
from streamkm.data.dataset import Dataset
from streamkm.data.statistics import check_magnitude, incomplete_row
from streamkm.engines.interface import Block, EngineFactory
from streamkm.jobs.job import Job
from streamkm.jobs.model import Model
from streamkm.jobs.probes import probing_for
from streamkm.kernels.cpu.accumulate import add_all_exactly
from streamkm.output.target import ArrayWriter, copy_ids, overlaps
from streamkm.runtime.passes import Totals
from streamkm.storage.container.array_spec import ArraySpec, chunk_rows_for
from streamkm.storage.table import Table


def write_assignment(job: Job, data: Dataset) -> ArrayWriter:
    """The labels that the dataset's last assignment left with its engine."""
    table = data.blocks.table
    writer = job.target.writer(_arrays(table, top=1), owned=table.owned)

    def write(rows: slice) -> None:
        labels, squared = data.labels[rows], data.squared[rows]
        writer.put("labels", data.first + rows.start, labels)
        writer.put("distances", data.first + rows.start, np.sqrt(squared))
        job.runtime.progress.advance(len(labels))
        timer.tick()

    pending = writer.pending()
    slices = [rows for rows in data.blocks.slices if overlaps(pending, data.blocks.numbers[rows])]
    job.runtime.progress.begin("writing labels", sum(rows.stop - rows.start for rows in slices))
    with job.writing_rows(writer) as timer:
        job.runtime.pool.map(write, slices)
        _copy_ids(job, table, job.share_of(table, pending), writer)
    return writer


class Labeller:
    """Labels a table in one pass, keeping nothing for each row. It goes on after a kill."""

    def __init__(
        self,
        model: Model,
        make_engine: EngineFactory,
        predict_options: PredictOptions,
        weights: Table | None = None,
        labels_only: bool = False,
    ) -> None:
        """With `labels_only`, there are no distances, ids, sizes or inertia."""
        self._labels_only = labels_only
        self._model, self._make_engine = model, make_engine
        self._predict_options, self._weights = predict_options, weights
        self._adding = Lock()
        self._accumulator, self.sizes = new_accumulator(), np.zeros(len(model.centers), np.int64)

    @property
    def inertia(self) -> float:
        return rounded_value(self._accumulator)

    def write(self, job: Job, table: Table) -> ArrayWriter:
        arrays = _arrays(table, self._predict_options.top)
        if self._labels_only:
            writer = job.target.writer({"labels": arrays["labels"]}, None, table.owned)
        else:
            writer = job.target.writer(arrays, self._inspect, table.owned)
        own = job.share_of(table, writer.pending())
        self._probing = probing_for(job, self._model, self._predict_options.probes)
        job.runtime.progress.begin("labelling", sum(map(len, own)))
        name = ("labelling", self._model.centers)
        with (
            job.passes.resumable(name, range(0), totals=self._totals) as inspection,
            job.writing_rows(writer, inspection) as self._timer,
        ):
            for rows in own:
                self._label(job, table, rows, writer)
        for sizes, accumulator in inspection.inherited():
            self.sizes += sizes
            self._accumulator += accumulator
        job.runtime.comm.allreduce(self.sizes)
        job.runtime.comm.allreduce(self._accumulator)
        return writer

    def _label(self, job: Job, table: Table, rows: range, writer: ArrayWriter) -> None:
        centers, top = self._model.centers, self._predict_options.top
        blocks = BlockReader(table, rows, job.runtime, len(centers), top=top, revisited=False)
        engine = self._make_engine(blocks, self._model.normalization, self._model.typical_rows)

        def put_labels(block: Block, labels: Array) -> int:
            start = rows.start + block.rows.start
            check_magnitude(block.stored, table)
            if self._predict_options.missing != "skip" and labels.min() < 0:
                raise incomplete_row(table, start + int(labels.argmin()))
            writer.put("labels", start, labels)
            return start

        prices = self._model.binding_prices
        if self._labels_only:
            labeller = engine.labeller(centers, self._probing, prices)
            blocks.map(lambda block: put_labels(block, labeller(block)))
            return
        nearest = engine.top_k(centers, top, self._probing, prices)

        def label(block: Block) -> None:
            labels, squared = nearest(block, None)
            start = put_labels(block, labels[:, 0])
            distances = np.sqrt(squared)
            writer.put("distances", start, distances[:, 0])
            if top > 1:
                writer.put("top_labels", start, labels)
                writer.put("top_distances", start, distances)
            if table.id_width:
                copy_ids(table, range(start, start + len(labels)), writer)
            self._timer.tick()

        blocks.map(label)

    def _totals(self) -> Totals:
        return self.sizes, self._accumulator

    def _inspect(self, name: str, start: int, values: Array) -> None:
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
                add_all_exactly(self._accumulator, losses)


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


def _copy_ids(job: Job, table: Table, ranges: Sequence[range], writer: ArrayWriter) -> None:
    if table.id_width:
        length = chunk_rows_for(table.shape[0], table.id_width)
        job.runtime.pool.map(
            lambda segment: copy_ids(table, segment, writer),
            [segment for rows in ranges for segment in table.segments(rows, length)],
        )
