"""Opening the input of a finished run again, and making sure that it is the run's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array, as_rows
from streamkm.core.distance import padded
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.sparse_rows import Rows
from streamkm.engines.sparse.indexed_centers import IndexedCenters
from streamkm.engines.sparse.sparse_engine import normalized
from streamkm.jobs.column_matching import to_match
from streamkm.jobs.job import Job
from streamkm.kernels.cpu.raw_rows import raw_rows
from streamkm.kernels.cpu.row_batches import measure
from streamkm.output.job_fingerprint import as_fingerprint
from streamkm.storage.container.reader import is_container, open_container
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.table import Table
from streamkm.storage.table_views import as_dense, filled

T = TypeVar("T")


class Source(NamedTuple):
    """A way to the run's rows."""

    data: Any
    options: ReadOptions
    is_recorded: bool = False  # False if the user has given the data.
    store: Path | None = None  # That `convert` made of these files, and that the run has read.


class RunInput:
    def __init__(self, job: Job, run: Run, source: Source) -> None:
        self.job, self._run, self.source = job, run, source
        if source.is_recorded and not source.data:
            raise StreamkmError("The run was not made from files. Give its rows with --input.")
        for path in source.data if source.is_recorded else ():
            if not (path.is_file() or path.is_dir()):  # Or a pipe.
                raise StreamkmError(f"The input {path} is gone. Give its rows with --input.")
        table = job.open(source.data, source.options)
        self.table = table = table if run.attributes.sparse else as_dense(table)
        if table.shape != (shape := (run.count, run.centers.shape[1])):
            raise StreamkmError(
                f"There are {table.shape[0]:,} × {table.shape[1]:,} values in {table.name}, "
                f"and the run is of {shape[0]:,} × {shape[1]:,}."
            )
        self._centers = None if table.is_sparse else padded(run.centers)
        self._indexed = IndexedCenters(run.centers, job.runtime.pool) if table.is_sparse else None
        fitted = (run.attributes.recipe or {}).get("input", {})
        self._stored_type = np.dtype(fitted["type"] if "checksums" in fitted else table.dtype)

    @property
    def fitted_type(self) -> np.dtype[Any]:
        """Holds all that `as_fitted` gives."""
        if self._run.fill is not None:
            return self._run.fill.dtype
        return self._stored_type if self._stored_type.kind == "f" else self.table.dtype

    def as_fitted(self, rows: Rows) -> Rows:
        """A store may have rounded the values, and the run filled their gaps."""
        if self._stored_type.kind == "f":
            with np.errstate(over="ignore"):
                rows = rows.astype(self._stored_type, copy=False)
        return rows if self.table.is_sparse else as_rows(filled(rows, self._run.fill))

    def check(self, rows: Rows, numbers: Array, labels: Array, distances: Array) -> None:
        """Unlike a file's name or time, distances survive copying and conversion."""
        rows, squared = self.as_fitted(rows), np.empty(len(rows))
        if self._indexed:
            rows = normalized(rows, self._run.normalization)
            squared = self._indexed.measure(rows, np.arange(len(rows)), labels.copy())
        else:
            measure(raw_rows(rows, self._run.normalization), self._centers, labels.copy(), squared)
        if len(wrong := np.flatnonzero(~np.isclose(np.sqrt(squared), distances, 1e-9, 0, True))):
            raise StreamkmError(
                f"Row {numbers[wrong[0]]} of {self.table.name}, counting from 0, is not the row "
                "that the run has labelled. Give the run's own rows with --input."
            )

    def checked(self) -> "RunInput":
        """Every row, unless the files are as the run found them. Collective."""
        if self._is_unchanged():
            return self
        runtime, table, output = self.job.runtime, self.table, self._run.output

        def check(rows: range) -> None:
            ends = rows.start, rows.stop
            stored = (output.read(name, *ends) for name in ("labels", "distances"))
            self.check(table.read(*ends), np.arange(*ends), *stored)
            runtime.progress.advance(len(rows))

        runtime.progress.begin("checking the input", len(own := table.rows_of(runtime.comm)))
        runtime.pool.map(
            check, [*table.segments(own, runtime.memory.block_rows(table.row_bytes, 1))]
        )
        return self

    def _is_unchanged(self) -> bool:
        recipe, store = self._run.attributes.recipe, self.source.store
        if not store:
            return self._fits(self.table, recipe)
        stored = self.job.open(store, _matching(self._run, self._run.attributes.reading))
        converted = open_container(store).attributes.get("recipe")
        return self._fits(stored, recipe) and self._fits(self.table, converted)

    def _fits(self, table: Table, recipe: dict[str, Any] | None) -> bool:
        if not (recipe and "content" in recipe and table.files()):
            return False
        found, wanted = (
            (one["input"], one["content"]["bytes or ids"])
            for one in (as_fingerprint(**self.job.identify(table)), recipe)
        )
        return found == wanted


def sources_of(run: Run, data: Any, given: ReadOptions, original: bool) -> list[Source]:
    """The user's way to read the rows; else the run's, and then the plain one, as for a store.

    With `original`, a store is passed over for the files that it was made from.
    """
    found, paths, store = run.attributes, run.sources(), None
    dataset = (found.recipe or {}).get("input", {}).get("dataset")  # Of an h5py object, too.
    readings = [{"dataset": dataset} | found.reading]
    if len(paths) == 1 and is_container(paths[0]) and not (read := open_container(paths[0])).is_run:
        converted = StoreAttributes.parse(read.attributes)
        readings.insert(0 if original and data is None else 1, converted.reading | found.reading)
        if original and converted.source:
            store = paths[0]
            paths = [(paths[0].parent / path).resolve() for path in converted.source]
    ways = [given] if given.given() else [_matching(run, reading) for reading in (*readings, {})]
    ways = [way for at, way in enumerate(ways) if way not in ways[:at]]
    if data is None:
        return [Source(paths, way, True, store) for way in ways]
    return [Source(data, way) for way in ways]


def _matching(run: Run, reading: dict[str, Any]) -> ReadOptions:
    matching = to_match(ReadOptions(**reading), run.centers.shape[1], run.attributes.column_names)
    return replace(
        matching, fitted={"first_index": run.attributes.first_index, "keeps_all_fields": True}
    )


@contextmanager
def reading_input(
    run: Run,
    sources: list[Source],
    start: Callable[[], AbstractContextManager[Job]],
    accept: Callable[[RunInput], T],
) -> Iterator[T]:
    """What `accept` makes of the first source that it does not refuse.

    Each try is a job of its own, since a failure ends a job on all ranks.
    """
    failures = []
    for source in sources:
        is_accepted = False
        try:
            with start() as job:
                found = accept(RunInput(job, run, source))
                is_accepted = all(job.runtime.comm.allgather(True))
                yield found
            return
        except StreamkmError as error:
            if is_accepted:
                raise
            failures.append(error)
    raise failures[0]
