"""From a run to its report: take the census, find the rows, measure, and write the page."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.errors import StreamkmError, import_extra
from streamkm.base.options import sort_options
from streamkm.base.progress import Progress
from streamkm.base.reading import Reading
from streamkm.base.runtime import Runtime
from streamkm.base.settings import Resources, Saving
from streamkm.jobs.derived import make_way, writing
from streamkm.jobs.job import AnyPath, working
from streamkm.jobs.matching import to_match
from streamkm.jobs.needs import require_for_report
from streamkm.jobs.report.census import Census, take_census
from streamkm.jobs.report.projection import project
from streamkm.jobs.report.sample import Sample, fetch_sample
from streamkm.jobs.report.separation import measure_separation
from streamkm.jobs.run import Run, load
from streamkm.storage.opening import input_paths

WITHOUT_ROWS = (
    "The run's rows were not at hand, so the report has no silhouette and projects only the "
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
    reading, resources = sort_options(options, Reading, Resources)
    run, path = load(run), Path(output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise StreamkmError(f"A report is a web page. End the name {path} in .html.")
    for module in ("matplotlib", "jinja2"):
        import_extra(module, "report")
    resources = replace(resources, scratch=resources.scratch or path.parent)

    def sample_of(rows: Any) -> Sample:
        """Each try is a job of its own, since a failure ends a job on all ranks."""
        failures = []
        for attempt in _readings(run, reading):
            try:
                with working(None, [], resources, Saving(), comm, progress) as job:
                    return fetch_sample(job, job.open(rows, attempt), run, census.sample)
            except StreamkmError as error:
                failures.append(error)
        raise failures[0]

    with working(None, [], resources, Saving(), comm, progress) as job:
        runtime, sample = job.runtime, None
        require_for_report(runtime, run.count, *run.centers.shape)
        runtime.comm.once(lambda: make_way(path, run.files() + input_paths(data), force))
        census = runtime.comm.once(lambda: take_census(run, runtime))
        try:
            sample = sample_of(_recorded_input(run) if data is None else data)
        except StreamkmError as error:
            if data is not None:
                raise
            if runtime.comm.rank == 0:
                runtime.progress.warn(
                    runtime.progress.spell_options(f"{error.message} {WITHOUT_ROWS}")
                )
        runtime.comm.once(lambda: _write(path, run, census, sample, runtime))
    return path


def _recorded_input(run: Run) -> list[Path]:
    if not (paths := run.sources()):
        raise StreamkmError("The run was not made from files.")
    if gone := [path for path in paths if not (path.is_file() or path.is_dir())]:  # Or a pipe.
        raise StreamkmError(f"The input {gone[0]} is gone.")
    return paths


def _readings(run: Run, given: Reading) -> list[Reading]:
    """The user's way to read the rows; else the run's, and then the plain one, as for a store."""
    if given.given():
        return [given]
    found = run.attributes
    dataset = (found.recipe or {}).get("input", {}).get("dataset")  # Of an h5py object, too.
    recorded = Reading(**{"dataset": dataset} | found.reading)
    width, names = run.centers.shape[1], found.column_names
    return [to_match(reading, width, names) for reading in dict.fromkeys([recorded, given])]


def _write(path: Path, run: Run, census: Census, sample: Sample | None, runtime: Runtime) -> None:
    from streamkm.jobs.report.page import Findings, write_page  # Late: it needs matplotlib.

    runtime.progress.begin("drawing")
    separation, rows, labels = None, run.centers[:0], np.empty(0, np.int32)
    if sample and run.sizes.any():
        separation = measure_separation(run, sample, census.radii, runtime.comm.check)
        rows, labels = sample.rows(separation.probes), separation.labels
    notice = None if sample else f"{WITHOUT_ROWS} In Python, that is data=."
    findings = Findings(run, census, project(run, rows, labels), separation, notice)
    with writing(path) as file:
        write_page(file, findings)
        runtime.comm.check()
