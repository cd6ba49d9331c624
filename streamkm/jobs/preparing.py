"""From what the user gave to a dataset that is ready for k-means."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import EngineFactory
from streamkm.base.errors import StreamkmError
from streamkm.base.geometry import lengths, to_unit_length
from streamkm.base.normalization import Normalization
from streamkm.base.random import Dice
from streamkm.base.reading import Reading
from streamkm.base.settings import INITIALIZERS, PSC_INITIALIZER, Settings, Storing
from streamkm.base.table import Table
from streamkm.base.wording import counted
from streamkm.data.blocks import Blocks
from streamkm.data.dataset import Dataset, Traits
from streamkm.data.loading import normalization_for, read_weights, survey_of
from streamkm.data.survey import LARGEST, check_survey
from streamkm.jobs.converting import Copier
from streamkm.jobs.job import Job
from streamkm.jobs.run import Run, load
from streamkm.kmeans.sampling import evenly
from streamkm.storage.containers import Writer, is_ours, open_container


@dataclass(frozen=True)
class Inputs:
    table: Table
    weights: Table | None
    centers: Array | None  # Given ones, as they were given.
    centers_from: Normalization | None = None  # That of their run, if they come from one.


def is_named(init: Any) -> bool:
    return isinstance(init, str) and init in (*INITIALIZERS, PSC_INITIALIZER)


def open_inputs(job: Job, data: Any, reading: Reading, ks: list[int], settings: Settings) -> Inputs:
    table = job.open_rows(data, reading)
    count = min(table.shape[0], settings.sample or table.shape[0])
    if max(ks) > count:
        rows = (
            f"--sample is only {count}"
            if count < table.shape[0]
            else f"{table.name} has only {counted(count, 'row')}"
        )
        raise StreamkmError(f"k is {max(ks)}, and {rows}.")
    weights = None if settings.weights is None else job.open(settings.weights)
    if is_named(settings.init):
        return Inputs(table, weights, None)

    run = _run_in(settings.init)
    given = job.open(run.centers if run else settings.init)
    if [given.shape] != [(k, table.shape[1]) for k in ks]:
        raise StreamkmError(
            f"The starting centers are {given.shape[0]} × {given.shape[1]}, but k is "
            f"{','.join(map(str, ks))} and the rows have {table.shape[1]} columns."
        )
    spans = given.spans(range(ks[0]), ks[0])
    centers = np.concatenate([given.read(s.start, s.stop) for s in spans]).astype(np.float64)
    if not (np.abs(centers) <= LARGEST).all():
        raise StreamkmError(f"The starting centers must be finite, and at most {LARGEST:g}.")
    return Inputs(table, weights, centers, run.normalization if run else None)


def _run_in(init: Any) -> Run | None:
    if not isinstance(init, str | Path):
        return init if isinstance(init, Run) else None
    if not (path := Path(init)).exists():
        raise StreamkmError(
            f"--init must be one of {', '.join(INITIALIZERS)} or a file, not {str(init)!r}."
        )
    is_run = is_ours(path) and open_container(path).attributes["kind"] == "run"
    return load(path) if is_run else None


def starting_centers(inputs: Inputs, normalization: Normalization, spherical: bool) -> Array:
    """Given centers are in the units of `export --centers`: the input's, if it has a way back."""
    assert inputs.centers is not None
    centers, theirs = inputs.centers, inputs.centers_from
    if theirs is None:
        # No mean of unit rows is longer than one, so such centers are in the input's units.
        if not normalization.unit_length or lengths(centers).max() > 1 + 1e-3:
            centers = normalization.apply(centers)
    elif not theirs.equals(normalization):
        if theirs.unit_length:
            raise StreamkmError(
                "The run in --init scaled its rows to unit length, and these rows are scaled "
                "otherwise. Give the same --normalize, or another --init."
            )
        centers = normalization.apply(theirs.undo(centers))
    return to_unit_length(centers) if spherical else centers


def quick_to_reread(job: Job, table: Table) -> Table:
    """Text that will not stay in memory is converted, so that it is parsed only once."""
    size = table.shape[0] * table.row_bytes
    if not table.text or size <= job.runtime.memory * job.runtime.comm.size // 3:
        return table
    store = job.workplace.subfolder("input") / "rows.zarr"
    copier = Copier(table, Storing())
    copier.fill(job, Writer(store, copier.arrays, job.runtime.comm, copier.inspect), {})
    stored = job.open(store)
    stored.name = table.name
    return stored


def load_dataset(
    job: Job, inputs: Inputs, k: int, settings: Settings, make_engine: EngineFactory
) -> Dataset:
    """All rows, or those that `--sample` asks for."""
    table, runtime = inputs.table, job.runtime
    count, owned = table.shape[0], runtime.comm.share(table.shape[0])
    weights = read_weights(inputs.weights, table, owned, job.scratch) if inputs.weights else None
    blocks, sampled = Blocks(table, owned, runtime, job.scratch, k), None
    if settings.sample and settings.sample < count:
        runtime.progress.begin("sampling")
        sampled = evenly(count, settings.sample, Dice.seeded(settings.seed) / "fit", owned)
        blocks = Blocks.over(blocks.take(sampled - owned.start), runtime, job.scratch, k)
        weights = None if weights is None else weights[sampled - owned.start]
        count = settings.sample

    def row_number(own: int) -> int:
        return owned.start + own if sampled is None else int(sampled[own])

    survey = survey_of(blocks, count, row_number, settings.normalize == "standard", runtime)
    check_survey(survey, table, settings.missing)
    if count - survey.incomplete < k:
        raise StreamkmError(f"k is {k}, and only {count - survey.incomplete} rows are complete.")
    normalization = normalization_for(settings, survey)
    sizes = normalization.magnitudes(survey.smallest, survey.largest, table.dtype, blocks.width)
    traits = Traits(k, normalization, sizes, make_engine)
    return Dataset(blocks, runtime, traits, weights, survey.incomplete)
