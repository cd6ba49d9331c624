"""From a run to one that also has each row's most similar earlier row.

Abbas, Tirumala, Simig, Ganguli and Morcos, "SemDeDup", 2023.
"""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.dedup.cluster_search import ClusterSearch
from streamkm.api.export.export_job import WITH_COLUMNS, export
from streamkm.api.run import PER_ROW, Run, load
from streamkm.api.run_input import RunInput, reading_input, sources_of
from streamkm.core.arrays import Array, stable_order
from streamkm.core.errors import StreamkmError
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import USUAL_THRESHOLD, DedupOptions, OutputOptions, Resources
from streamkm.jobs.job import AnyPath, Job, start_job
from streamkm.jobs.memory_needs import require_for_labels
from streamkm.output.job_fingerprint import as_fingerprint, digest
from streamkm.output.plain_file import prepare_output
from streamkm.output.target import ArrayWriter, OutputArrays
from streamkm.runtime.context import start_runtime
from streamkm.runtime.progress import Progress
from streamkm.storage.container.array_spec import ArraySpec, chunk_rows_for
from streamkm.storage.files.atomic_writes import remove
from streamkm.storage.open_input import input_paths
from streamkm.storage.table_views import dense_for

FOUND = {"similarity": "float64", "duplicate_of": "int64"}


def dedup(
    run: Run | AnyPath,
    output: AnyPath | None = None,
    *,
    data: Any = None,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """The run, with each row's `similarity`, `duplicate_of` and `duplicate`.

    A .zarr or .h5 `output` is such a run, and a .csv or .parquet one its export. `data` gives the
    rows, if they are not where the run has recorded them. The options are the flags of
    `streamkm dedup`. With an `output`, the same call again resumes.
    """
    groups = sort_options(options, DedupOptions, ReadOptions, Resources, OutputOptions)
    wanted, read_options, resources, output_options = groups
    run, path = load(run), None if output is None else Path(output)
    threshold = USUAL_THRESHOLD if wanted.threshold is None else wanted.threshold
    inputs, table = run.files() + input_paths(data), None
    if path and path.suffix.lower() in WITH_COLUMNS:  # The run beside it lets this call resume.
        table, path = path, path.with_name(f".{path.name}.zarr")
    elif path and path.suffix.lower() not in (".zarr", ".h5", ".hdf5"):
        raise StreamkmError(
            f"End the name {path} in .csv or .parquet; or, for a run, .zarr or .h5."
        )
    if table:
        with start_runtime(resources, comm) as runtime:
            runtime.comm.on_root(lambda: prepare_output(table, inputs, output_options.force))

    start = partial(start_job, path, inputs, resources, output_options, comm, progress, bool(table))
    sources = sources_of(run, data, read_options, original=False)
    with reading_input(run, sources, start, RunInput.checked) as found:
        done = Run(_find_duplicates(run, found, threshold), path).prefetched()
    if table and path:
        export(done, table, force=True, comm=comm, progress=progress, **vars(resources))
        with start_runtime(resources, comm) as runtime:
            runtime.comm.on_root(lambda: remove(path))
    return done


def _find_duplicates(run: Run, found: RunInput, threshold: float) -> OutputArrays:
    found.table = table = dense_for(found.table, "`dedup`")
    job, fitted = found.job, run.attributes
    job.check_same("options", lambda: (threshold, run.model.identity()))
    require_for_labels(job.runtime, table, 1)

    @cache
    def fingerprint() -> dict[str, Any]:
        clusters = run.model.identity() | {"sizes": digest(run.sizes), "probes": fitted.probes}
        return as_fingerprint(job="dedup", **job.identify(table), run=clusters, threshold=threshold)

    if done := job.begin(fingerprint):
        job.runtime.progress.say(f"{job.target.output} is already complete.")
        return done
    (search := ClusterSearch(run, found)).search()
    writer, duplicates = _write_rows(job, run, search, threshold)
    attributes = replace(fitted, threshold=threshold, duplicates=duplicates, started=None)
    if job.target.output:
        paths = {"source": found.source.data, "weights_source": run.weights_sources()}
        origin: dict[str, Any] = {name: job.paths_of(given) for name, given in paths.items()}
        attributes = replace(
            attributes, **origin, reading=found.source.options.given(), recipe=fingerprint()
        )
    small = {name: run.output.read(name) for name in run.output.names if name not in PER_ROW}
    writer.finish(small, attributes.to_json())
    return job.target.commit()


def _write_rows(
    job: Job, run: Run, search: ClusterSearch, threshold: float
) -> tuple[ArrayWriter, int]:
    """The results go back into the input's order, a chunk at a time, to the rank that writes it."""
    comm, names = job.runtime.comm, [n for n in PER_ROW if n in run.output.names and n not in FOUND]
    firsts = {name: run.output.read(name, 0, 1) for name in names}
    firsts |= {name: np.empty(1, dtype) for name, dtype in FOUND.items()}
    step = chunk_rows_for(run.count, sum(first.nbytes for first in firsts.values()))
    specs = {n: ArraySpec((run.count, *v.shape[1:]), v.dtype, step) for n, v in firsts.items()}
    writer, places, duplicates = job.target.writer(specs), search.starts.copy(), 0

    def own_results(start: int) -> tuple[Array, Array, Array]:
        labels = run.output.read("labels", start, start + step)
        rows = np.flatnonzero((search.clusters.start <= labels) & (labels < search.clusters.stop))
        counts = np.bincount(labels[rows], minlength=len(places))
        rows = rows[stable_order(labels[rows])]
        wanted = np.repeat(places - counts.cumsum() + counts, counts) + np.arange(len(rows))
        places[:] += counts
        return rows, search.nearest[wanted], search.squared[wanted]

    job.runtime.progress.begin("writing", run.count)
    with job.writing_rows(writer):
        for first in range(0, run.count, step * comm.size):
            starts = range(first, first + step * comm.size, step)
            incoming = comm.alltoall([*map(own_results, starts)])
            if count := len(range(run.count)[(start := starts[comm.rank]) : start + step]):
                similarity, nearest = np.full(count, np.nan), np.full(count, -1)
                for rows, found, squared in incoming:
                    cosines = np.maximum(1 - squared / 2, -1)
                    similarity[rows], nearest[rows] = np.where(found < 0, np.nan, cosines), found
                duplicates += int(np.count_nonzero(similarity >= threshold))
                copied = {name: run.output.read(name, start, start + step) for name in names}
                for name, values in (
                    copied | dict(zip(FOUND, (similarity, nearest), strict=True))
                ).items():
                    writer.put(name, start, values)
            job.runtime.progress.advance(min(step * comm.size, run.count - first))
    return writer, sum(comm.allgather(duplicates))
