"""`cluster`: the main job."""

import operator
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.errors import StreamkmError
from streamkm.base.options import sort_options
from streamkm.base.progress import Progress
from streamkm.base.reading import Reading
from streamkm.base.settings import Computing, Predicting, Resources, Saving, Settings
from streamkm.data.dataset import Dataset
from streamkm.engines.choice import engine_for
from streamkm.jobs.checkpoints import Checkpoint
from streamkm.jobs.fitting import Fitting
from streamkm.jobs.job import AnyPath, Job, working
from streamkm.jobs.labelling import Labeller, write_assignment
from streamkm.jobs.model import Model
from streamkm.jobs.needs import require_for_labels
from streamkm.jobs.preparing import (
    Inputs,
    is_named,
    load_dataset,
    open_inputs,
    quick_to_reread,
)
from streamkm.jobs.recipe import Recipe, as_recipe, digest, is_same
from streamkm.jobs.run import Run
from streamkm.kmeans.start import working_bytes
from streamkm.kmeans.state import Outcome, State
from streamkm.storage.schema import RunAttributes


def cluster(
    data: Any,
    k: int | Sequence[int],
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Cluster the rows of `data` into k clusters; given several k, into the number that fits best.

    `data` is a path, a list of paths, an array, a DataFrame, an h5py dataset or a Zarr array. The
    options are the flags of `streamkm cluster`; `init` and `weights` may also be arrays. With an
    `output`, the run is saved there and the same call again resumes it. `comm` is an mpi4py
    communicator, all of whose ranks make this call.
    """
    return run_clustering(data, k, output, comm, progress, options)


def run_clustering(
    data: Any,
    k: int | Sequence[int],
    output: AnyPath | None,
    comm: Any,
    progress: Progress | None,
    options: dict[str, Any],
    disposable: bool = False,
) -> Run:
    clock = [time.perf_counter()]
    groups = sort_options(options, Settings, Reading, Resources, Computing, Saving)
    settings, reading, resources, computing, saving = groups
    ks, path = _cluster_counts(k), None if output is None else Path(output)
    given = [data, settings.weights, None if is_named(settings.init) else settings.init]
    with working(output, given, resources, saving, comm, progress, disposable) as job:
        described = _describe(ks, settings)
        job.check_same("options", lambda: (described, reading))
        make_engine = engine_for(computing, job.runtime.comm)
        inputs = open_inputs(job, data, reading, ks, settings)
        count, width = inputs.table.shape
        starting = working_bytes(min(count, settings.sample or count), width, ks, settings)
        require_for_labels(job.runtime, inputs.table, max(ks), start=starting)
        recipe = cache(lambda: _recipe(job, described, inputs))
        earlier = job.workplace.begin(recipe)
        finished = earlier and Run(earlier, path)
        if finished and is_same(finished.attributes.recipe or {}, recipe()):
            job.runtime.progress.say(f"{output} is already complete.")
            return Run(finished.output, path, finished.n_iter).fetched()

        provenance = job.provenance(data, reading, inputs.table, recipe)
        provenance |= {"settings": described, "weights_source": job.paths_of(settings.weights)}
        inputs = replace(inputs, table=quick_to_reread(job, inputs.table))
        dataset = load_dataset(job, inputs, max(ks), settings, make_engine, starting)
        clock.append(time.perf_counter())
        fitting = Fitting(job, earlier)
        if inputs.centers is None or fitting.latest:
            with job.runtime.memory.borrowing(starting):
                start = fitting.start(dataset, ks, settings)
        else:
            normalization = dataset.traits.normalization
            start = Checkpoint(State(inputs.centers.normalized(normalization, settings.spherical)))
        clock.append(time.perf_counter())
        outcome = fitting.iterate(dataset, start, settings)
        clock.append(time.perf_counter())
        notes = replace(start, state=outcome.state).notes
        _write(job, dataset, inputs, settings, outcome, provenance | notes)
        done = job.workplace.commit()
    clock.append(time.perf_counter())
    stages = zip(("read", "initialize", "iterate", "write"), np.diff(clock).tolist(), strict=True)
    timings = dict(stages, total=clock[-1] - clock[0])
    return Run(done, path, fitting.resumed_from, timings).fetched()


def _cluster_counts(k: Any) -> list[int]:
    try:
        ks = sorted({operator.index(one) for one in (k if np.ndim(k) else [k])})
    except TypeError:
        ks = []
    if not ks or ks[0] < 1:
        raise StreamkmError(f"k must be a whole number, at least 1, or a list of them, not {k!r}.")
    return ks


def _describe(ks: list[int], settings: Settings) -> dict[str, Any]:
    """The settings as JSON."""
    return {
        "k": ks[0] if len(ks) == 1 else ks,
        **{spec.name: getattr(settings, spec.name) for spec in fields(settings)},
        "init": settings.init if is_named(settings.init) else "given",
        "weights": settings.weights is not None,
    }


def _recipe(job: Job, described: dict[str, Any], inputs: Inputs) -> Recipe:
    given: Recipe = {} if inputs.centers is None else {"init": digest(inputs.centers.values)}
    given["weights"] = inputs.weights and inputs.weights.identity()
    return as_recipe(
        job="cluster", **job.identify(inputs.table, inputs.weights), **described | given
    )


def _write(
    job: Job,
    data: Dataset,
    inputs: Inputs,
    settings: Settings,
    outcome: Outcome,
    provenance: dict[str, Any],
) -> None:
    state, traits = outcome.state, data.traits
    model = Model(state.centers, traits.normalization)
    if data.count == inputs.table.shape[0]:
        writer, sizes, inertia = write_assignment(job, data), outcome.sizes, outcome.inertia
    else:
        labeller = Labeller(model, traits.make_engine, Predicting(settings.missing), inputs.weights)
        writer = labeller.write(job, inputs.table)
        sizes, inertia = labeller.sizes, labeller.inertia

    used = np.count_nonzero(sizes)
    if inertia == 0 and used < len(sizes) and job.runtime.comm.rank == 0:
        job.runtime.progress.warn(
            f"Only {used} rows are distinct{' and have weight' if inputs.weights else ''}, so "
            f"{len(sizes) - used} of the {len(sizes)} clusters are empty."
        )
    attributes = RunAttributes(
        **provenance,
        unit_length=traits.normalization.unit_length,
        inertia=inertia,
        n_iter=state.iteration,
        converged=outcome.converged,
    )
    arrays = model.arrays() | {"sizes": sizes, "history": np.array(state.history)}
    writer.finish(arrays, attributes.to_json())
