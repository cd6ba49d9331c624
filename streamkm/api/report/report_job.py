"""From a run to its report: summarize the clusters, sample the rows, and write the page."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.report.cluster_summary import ClusterSummary, summarize_clusters
from streamkm.api.report.label_map import label_map
from streamkm.api.report.projection import project
from streamkm.api.report.sampled_rows import SampledRows, fetch_sample
from streamkm.api.report.silhouette_estimate import estimate_silhouette
from streamkm.api.run import Run, load
from streamkm.core.errors import StreamkmError, import_extra
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import OutputOptions, Resources
from streamkm.jobs.column_matching import to_match
from streamkm.jobs.job import AnyPath, start_job
from streamkm.jobs.memory_needs import require_for_report
from streamkm.output.plain_file import prepare_output, writing
from streamkm.runtime.context import Runtime
from streamkm.runtime.progress import Progress
from streamkm.storage.open_input import input_paths

WITHOUT_ROWS = (
    "The run's rows could not be read, so the report has no silhouette and projects only the "
    "centers. For the rest, give the rows with --input."
)


def report(
    run: Run | AnyPath,
    output: AnyPath,
    *,
    data: Any = None,
    force: bool = False,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Path:
    """Write a self-contained HTML page about a run.

    `data` gives the run's rows, if they are not where the run has recorded them. The other
    options are the flags of `streamkm report`.
    """
    read_options, resources = sort_options(options, ReadOptions, Resources)
    run, path = load(run), Path(output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise StreamkmError(f"A report is a web page. End the name {path} in .html.")
    for module in ("matplotlib", "jinja2"):
        import_extra(module, "report")
    resources = replace(resources, scratch=resources.scratch or path.parent)

    def sample_of(rows: Any) -> SampledRows:
        """Each try is a job of its own, since a failure ends a job on all ranks."""
        failures = []
        for attempt in _ways_to_read(run, read_options):
            try:
                with start_job(None, [], resources, OutputOptions(), comm, progress) as job:
                    return fetch_sample(job, job.open(rows, attempt), run, summary.sample)
            except StreamkmError as error:
                failures.append(error)
        raise failures[0]

    with start_job(None, [], resources, OutputOptions(), comm, progress) as job:
        runtime, sample = job.runtime, None
        require_for_report(runtime, run.count, *run.centers.shape)
        runtime.comm.on_root(lambda: prepare_output(path, run.files() + input_paths(data), force))
        summary = runtime.comm.on_root(lambda: summarize_clusters(run, runtime))
        try:
            sample = sample_of(_recorded_input(run) if data is None else data)
        except StreamkmError as error:
            if data is not None:
                raise
            if runtime.comm.rank == 0:
                runtime.progress.warn(
                    runtime.progress.spell_options(f"{error.message} {WITHOUT_ROWS}")
                )
        runtime.comm.on_root(lambda: _write(path, run, summary, sample, runtime))
    return path


def _recorded_input(run: Run) -> list[Path]:
    if not (paths := run.sources()):
        raise StreamkmError("The run was not made from files.")
    if gone := [path for path in paths if not (path.is_file() or path.is_dir())]:  # Or a pipe.
        raise StreamkmError(f"The input {gone[0]} is gone.")
    return paths


def _ways_to_read(run: Run, given: ReadOptions) -> list[ReadOptions]:
    """The user's way to read the rows; else the run's, and then the plain one, as for a store."""
    if given.given():
        return [given]
    found = run.attributes
    dataset = (found.recipe or {}).get("input", {}).get("dataset")  # Of an h5py object, too.
    recorded = ReadOptions(**{"dataset": dataset} | found.reading)
    width, names = run.centers.shape[1], found.column_names
    return [
        to_match(read_options, width, names) for read_options in dict.fromkeys([recorded, given])
    ]


def _write(
    path: Path, run: Run, summary: ClusterSummary, sample: SampledRows | None, runtime: Runtime
) -> None:
    from streamkm.api.report.page import ReportData, write_page  # Late: it needs matplotlib.

    runtime.progress.begin("drawing")
    estimate, rows, labels = None, run.centers[:0], np.empty(0, np.int32)
    if sample and run.sizes.any():
        estimate = estimate_silhouette(run, sample, summary.radii, runtime.pool)
        rows, labels = sample.rows(estimate.scored), estimate.labels
    notice = None if sample else f"{WITHOUT_ROWS} In Python, that is data=."
    report_data = ReportData(
        run, summary, project(run, rows, labels), estimate, label_map(run), notice
    )
    with writing(path) as file:
        write_page(file, report_data)
        runtime.comm.check()
