"""`update`: fit new rows together with a run's centers, which stand for its rows."""

from typing import Any

from streamkm.api.cluster.cluster_job import run_clustering
from streamkm.api.run import Run, load
from streamkm.core.errors import StreamkmError
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import DeviceOptions, IterationOptions, OutputOptions, Resources
from streamkm.jobs.job import AnyPath
from streamkm.jobs.model import Model
from streamkm.runtime.progress import Progress


def update(
    run: Run | AnyPath,
    data: Any,
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """A run with the labels of `data`, whose centers fit both those rows and the rows of `run`.

    The old rows are not read, and cluster numbers are kept. The options are the flags of
    `streamkm update`. With an `output`, the same call again resumes.
    """
    return update_model(load(run).model, data, output, comm, local, progress, **options)


def update_model(
    model: Model,
    data: Any,
    output: AnyPath | None = None,
    comm: Any = None,
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    others = ReadOptions, Resources, DeviceOptions, OutputOptions
    wanted, fitted = sort_options(options, IterationOptions, *others)[0], model.attributes.settings
    if model.attributes.predicted:
        raise StreamkmError("`predict` wrote this run. Update the one that found its centers.")
    if model.prices is not None:
        raise StreamkmError(
            "An update does not read the old rows, so it cannot keep this fit's size limits. "
            "Label the new rows with `predict`, or cluster all rows with the run as --init."
        )
    if model.masses is None:
        raise StreamkmError(
            "This run has not recorded what its clusters weigh. "
            "Cluster its rows once more, with the run as --init."
        )
    model = model.for_missing(wanted.missing)
    options |= {name: fitted[name] for name in ("normalize", "spherical")} | {"init": model.centers}
    options["probes"] = wanted.probes or fitted.get("probes")
    options["missing"] = wanted.missing if model.fill is None else "mean"
    k = len(model.centers)
    return run_clustering(data, k, output, comm, progress, options, local=local, previous=model)
