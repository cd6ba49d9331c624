"""From a run to its report: summarize the clusters, sample the rows, and write the page."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamkm.api.report.cluster_summary import LISTED_CLUSTERS, ClusterSummary, summarize_clusters
from streamkm.api.report.column_profiles import column_profiles
from streamkm.api.report.dense_view import DenseView
from streamkm.api.report.label_map import label_map
from streamkm.api.report.projection import project
from streamkm.api.report.sampled_rows import SampledRows, fetch_sample
from streamkm.api.report.silhouette_estimate import estimate_silhouette
from streamkm.api.run import Run, load
from streamkm.api.run_input import RunInput, Source, reading_input, sources_of
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, import_extra
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.jobs.job import AnyPath, start_unsaved_job
from streamkm.jobs.memory_needs import require_for_report
from streamkm.output.plain_file import prepare_output, writing
from streamkm.runtime.context import Runtime
from streamkm.runtime.progress import Progress
from streamkm.storage.columns.roles import SET_ASIDE
from streamkm.storage.container.reader import open_container
from streamkm.storage.open_input import input_paths

if TYPE_CHECKING:
    from streamkm.api.report.other_columns import OtherColumns

WITHOUT_ROWS = (
    "The run's rows could not be read, so the report has no silhouette and projects only the "
    "centers."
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
    start = partial(start_unsaved_job, resources, path.parent, comm, progress)

    def read(found: RunInput) -> tuple[SampledRows, "OtherColumns | None"]:
        sample, others = fetch_sample(found, run, view, summary.sample), None
        if found.job.runtime.comm.rank == 0 and len(run.sizes) <= LISTED_CLUSTERS:
            from streamkm.api.report.other_columns import other_columns  # Late: it needs Arrow.

            others = other_columns(found.table, summary, run.sizes, found.job.runtime)
        return sample, others

    with start() as job:
        runtime, sample, others = job.runtime, None, None
        view = DenseView(run)
        require_for_report(runtime, run.count, *view.centers.shape)
        runtime.comm.on_root(lambda: prepare_output(path, run.files() + input_paths(data), force))
        summary = runtime.comm.on_root(
            lambda: summarize_clusters(run, view.centers.shape[1], runtime)
        )
        try:
            with reading_input(run, _sources(run, data, read_options), start, read) as rows:
                sample, others = rows
        except StreamkmError as error:
            if data is not None:
                raise
            if runtime.comm.rank == 0:
                runtime.progress.warn(
                    runtime.progress.spell_options(f"{error.message} {WITHOUT_ROWS}")
                )
        runtime.comm.on_root(
            lambda: _write(path, run, view.centers, summary, sample, others, runtime)
        )
    return path


def _sources(run: Run, data: Any, options: ReadOptions) -> list[Source]:
    """A store is quicker to read than its own input, but lacks the columns that were set aside."""
    originals = sources_of(run, data, options, original=True)
    store = originals[0].store
    lacks_any = store and SET_ASIDE in open_container(store).attributes.get("facts", {})
    return originals * bool(lacks_any) + sources_of(run, data, options, original=False)


def _write(
    path: Path,
    run: Run,
    centers: Array,
    summary: ClusterSummary,
    sample: SampledRows | None,
    others: "OtherColumns | None",
    runtime: Runtime,
) -> None:
    from streamkm.api.report.page import ReportData, write_page  # Late: it needs matplotlib.

    runtime.progress.begin("drawing")
    estimate, rows, labels = None, centers[:0], np.empty(0, np.int32)
    if sample and run.sizes.any():
        estimate = estimate_silhouette(run, centers, sample, summary.radii, runtime.pool)
        rows, labels = sample.rows(estimate.scored), estimate.labels
    notice = (
        None
        if sample
        else f"{WITHOUT_ROWS} For the rest, give the rows with --input, or data= in Python."
    )
    report_data = ReportData(
        run,
        centers,
        summary,
        project(run, centers, rows, labels),
        estimate,
        label_map(run),
        column_profiles(run, sample),
        others,
        notice,
    )
    with writing(path) as file:
        write_page(file, report_data)
        runtime.comm.check()
