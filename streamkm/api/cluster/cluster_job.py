"""`cluster`: the main job."""

import operator
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.cluster.checkpointed_fit import CheckpointedFit
from streamkm.api.cluster.dominant_column import dominant_column
from streamkm.api.cluster.inputs import (
    ClusterInputs,
    convert_if_slow,
    is_named,
    load_dataset,
    open_inputs,
    open_new_rows,
    with_means,
)
from streamkm.api.run import Run
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import with_flags
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import DeviceOptions, OutputOptions, PredictOptions, Resources, Settings
from streamkm.core.size_limits import check_limits, has_limits
from streamkm.data.dataset import Dataset
from streamkm.data.sketched_rows import search_width
from streamkm.engines.devices import engine_for
from streamkm.jobs.job import AnyPath, Job, start_job
from streamkm.jobs.label_writing import Labeller, write_assignment
from streamkm.jobs.memory_needs import require_for_labels
from streamkm.jobs.model import Model
from streamkm.jobs.probes import advise_probes, exact_share, model_arrays
from streamkm.kmeans.init.initializers import working_bytes
from streamkm.kmeans.state import LloydResult
from streamkm.kmeans.update import masses_of
from streamkm.output.job_fingerprint import (
    JobFingerprint,
    as_fingerprint,
    digest,
    is_same,
    short_digest,
)
from streamkm.runtime.progress import Progress
from streamkm.storage.container.schema import RunAttributes
from streamkm.storage.table import Table
from streamkm.storage.table_views import as_dense


def cluster(
    data: Any,
    k: int | Sequence[int],
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Cluster the rows of `data` into k clusters; given several k, into the number that fits best.

    `data` is a path, a list of paths, an array, a DataFrame, an h5py dataset or a Zarr array. The
    options are the flags of `streamkm cluster`; `init` and `weights` may also be arrays. With an
    `output`, the run is saved there and the same call again resumes it. `comm` is an mpi4py
    communicator, all of whose ranks make this call. With `local`, each passes its own rows and
    weights, in rank order, and gets their labels.
    """
    return run_clustering(data, k, output, comm, progress, options, local=local)


def run_clustering(
    data: Any,
    k: int | Sequence[int],
    output: AnyPath | None,
    comm: Any,
    progress: Progress | None,
    options: dict[str, Any],
    disposable: bool = False,
    local: bool = False,
    previous: Model | None = None,
) -> Run:
    """The rows update a `previous` model, if there is one."""
    clock = [time.perf_counter()]
    groups = sort_options(options, Settings, ReadOptions, Resources, DeviceOptions, OutputOptions)
    settings, read_options, resources, device_options, output_options = groups
    ks, path = _cluster_counts(k), None if output is None else Path(output)
    given = [data, settings.weights, None if is_named(settings.init) else settings.init]
    given.append(previous and previous.path)
    with start_job(output, given, resources, output_options, comm, progress, disposable) as job:
        described = _describe(ks, settings)
        job.check_same("options", lambda: (described, read_options, local))
        make_engine = engine_for(device_options, job.runtime.comm)
        if previous:
            inputs = open_new_rows(job, data, read_options, previous, settings, local)
        else:
            inputs = open_inputs(job, data, read_options, ks, settings, local)
        owned, init_bytes = inputs.table.owned, _require_memory(job, inputs.table, ks, settings)

        fingerprint = cache(lambda: _fingerprint(job, described, inputs))
        earlier = job.begin(fingerprint)
        finished = earlier and Run(earlier, path)
        if finished and is_same(finished.attributes.recipe or {}, fingerprint()):
            job.runtime.progress.say(f"{output} is already complete.")
            return Run(finished.output, path, finished.n_iter, owned=owned).prefetched()

        advise_probes(job, inputs.table, max(ks), settings.probes, device_options)
        provenance = job.provenance(data, read_options, inputs.table, fingerprint)
        provenance |= {"settings": described, "weights_source": job.paths_of(settings.weights)}
        fitting = CheckpointedFit(job, earlier, inputs.table)
        table = inputs.table if fitting.is_sparse else as_dense(inputs.table)
        inputs = replace(inputs, table=convert_if_slow(job, table))
        inputs = with_means(job, inputs) if settings.missing == "mean" else inputs
        dataset = load_dataset(job, inputs, max(ks), settings, make_engine, init_bytes)
        if has_limits(described):
            check_limits(settings, dataset.count - dataset.incomplete, ks)
        if advice := dominant_column(dataset, inputs.table.column_names):
            job.runtime.progress.say(job.runtime.progress.spell_options(advice))
            provenance["facts"]["advice"] = with_flags(advice)
        clock.append(time.perf_counter())
        if inputs.centers is None or fitting.latest:
            with job.runtime.memory.borrowing(init_bytes):
                fitting.start(dataset, ks, settings)
        else:
            normalization = dataset.config.normalization
            centers = inputs.centers.normalized(normalization, settings.spherical)
            fitting.start_from(centers, previous.group_centers if previous else None)
            del centers
        inputs = replace(inputs, centers=None)
        clock.append(time.perf_counter())
        result = fitting.iterate(dataset, settings)
        clock.append(time.perf_counter())
        assert fitting.latest
        _write(job, dataset, inputs, settings, result, provenance | fitting.latest.notes)
        done = job.target.commit()
    clock.append(time.perf_counter())
    stages = zip(("read", "initialize", "iterate", "write"), np.diff(clock).tolist(), strict=True)
    timings = dict(stages, total=clock[-1] - clock[0])
    return Run(done, path, fitting.resumed_from, timings, owned).prefetched()


def _cluster_counts(k: Any) -> list[int]:
    try:
        ks = sorted({operator.index(one) for one in (k if np.ndim(k) else [k])})
    except TypeError:
        ks = []
    if not ks or ks[0] < 1:
        raise StreamkmError(f"k must be a whole number, at least 1, or a list of them, not {k!r}.")
    return ks


def _require_memory(job: Job, table: Table, ks: list[int], settings: Settings) -> int:
    """Returns the working space of the initializer."""
    comm, count = job.runtime.comm, table.shape[0]
    share = max(comm.allgather(len(table.rows_of(comm)))) / count
    fitted = min(count, settings.sample or count)
    init_bytes = working_bytes(fitted, search_width(table), ks, settings, share)
    is_limited = has_limits(vars(settings))
    require_for_labels(job.runtime, table, max(ks), 1, init_bytes, settings.probes, is_limited)
    return init_bytes


def _describe(ks: list[int], settings: Settings) -> dict[str, Any]:
    """The settings as JSON."""
    return {
        "k": ks[0] if len(ks) == 1 else ks,
        **{spec.name: getattr(settings, spec.name) for spec in fields(settings)},
        "init": settings.init if is_named(settings.init) else "given",
        "weights": settings.weights is not None,
    }


def _fingerprint(job: Job, described: dict[str, Any], inputs: ClusterInputs) -> JobFingerprint:
    given: JobFingerprint = (
        {} if inputs.centers is None else {"init": digest(inputs.centers.values)}
    )
    given["weights"] = inputs.weights and job.identity_of(inputs.weights)
    if previous := inputs.previous:
        given["run"] = previous.identity() | {"masses": short_digest(previous.masses)}
    return as_fingerprint(
        job="update" if previous else "cluster",
        **job.identify(inputs.table, inputs.weights),
        **described | given,
    )


def _write(
    job: Job,
    data: Dataset,
    inputs: ClusterInputs,
    settings: Settings,
    result: LloydResult,
    provenance: dict[str, Any],
) -> None:
    state, config = result.state, data.config
    groups = data.grouping.group_centers if data.grouping else None
    model = Model(state.centers, config.normalization, group_centers=groups, fill=inputs.fill)
    model = replace(model, prices=data.prices)
    extras = {} if data.start_prices is None else {"start_prices": data.start_prices}
    if data.weighted or config.spherical or inputs.previous:  # Otherwise they are the sizes.
        extras["masses"] = masses_of(data, state.centers) * (inputs.table.shape[0] / data.count)
    if data.count == inputs.table.shape[0]:
        writer, sizes, inertia = write_assignment(job, data), result.sizes, result.inertia
    else:
        data.forget_assignment()
        options = PredictOptions(settings.missing, settings.probes)
        labeller = Labeller(model, config.make_engine, options, inputs.weights)
        writer = labeller.write(job, inputs.table)
        sizes, inertia = labeller.sizes, labeller.inertia
    data.forget_assignment()

    used = np.count_nonzero(sizes)
    if inertia == 0 and used < len(sizes) and job.runtime.comm.rank == 0 and not inputs.previous:
        job.runtime.progress.warn(
            f"Only {used} rows are distinct{' and have weight' if inputs.weights else ''}, so "
            f"{len(sizes) - used} of the {len(sizes)} clusters are empty."
        )
    attributes = RunAttributes(
        **provenance,
        unit_length=config.normalization.unit_length,
        inertia=inertia,
        n_iter=state.iteration,
        converged=result.converged,
        probes=settings.probes,
        updated=True if inputs.previous else None,
        exact_share=exact_share(job, inputs.table, model, settings.probes, config.make_engine),
    )
    arrays = model_arrays(job, model) | {"sizes": sizes, "history": np.array(state.history)}
    writer.finish(arrays | extras, attributes.to_json())
