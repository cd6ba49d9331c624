"""From what the user gave to a dataset that is ready for k-means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkm.base.engine import EngineFactory
from streamkm.base.errors import StreamkmError
from streamkm.base.random import Dice
from streamkm.base.reading import Reading
from streamkm.base.runtime import Runtime
from streamkm.base.scratch import ScratchArray
from streamkm.base.settings import INITIALIZERS, PSC_INITIALIZER, Settings, Storing
from streamkm.base.table import Table
from streamkm.base.wording import counted
from streamkm.data.blocks import Blocks
from streamkm.data.dataset import Dataset, Traits
from streamkm.data.loading import normalization_for, read_weights, survey_of
from streamkm.data.survey import check_survey
from streamkm.jobs.copying import Copier
from streamkm.jobs.given_centers import GivenCenters, open_centers
from streamkm.jobs.job import Job
from streamkm.kmeans.sampling import evenly
from streamkm.storage.containers import Writer

SAMPLED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Inputs:
    table: Table
    weights: Table | None
    centers: GivenCenters | None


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
    centers = None if is_named(settings.init) else open_centers(job, settings.init, table, ks)
    return Inputs(table, weights, centers)


def quick_to_reread(job: Job, table: Table) -> Table:
    """Text that will not stay in memory is converted, so that it is parsed only once."""
    size = table.shape[0] * table.row_bytes
    if not table.text or size <= job.runtime.memory.parsed_text_bytes * job.runtime.comm.size:
        return table
    store = job.workplace.subfolder("input") / "rows.zarr"
    copier = Copier(table, Storing())
    copier.fill(job, Writer(store, copier.arrays, job.runtime.comm, copier.inspect), {})
    stored = job.open(store)
    stored.name = table.name
    return stored


def load_dataset(
    job: Job, inputs: Inputs, k: int, settings: Settings, make_engine: EngineFactory, start: int
) -> Dataset:
    """All rows, or those that `--sample` asks for. `start` is the initializer's working space."""
    table, runtime = inputs.table, job.runtime
    count, owned = table.shape[0], runtime.comm.share(table.shape[0])
    weights = None
    if inputs.weights:
        weights = read_weights(inputs.weights, table, owned, runtime.scratch)
    sampled = None
    if settings.sample and settings.sample < count:
        runtime.progress.begin("sampling")
        dice = Dice.seeded(settings.seed) / "fit"
        sampled, weights = _sample(runtime, count, settings.sample, dice, weights)
        blocks = Blocks.over(Blocks(table, owned, runtime, k).take(sampled), runtime, k)
        count = settings.sample
    else:
        keep_bytes = runtime.memory.for_rows(len(owned), table.shape[1], k, 2 * start)
        blocks = Blocks(table, owned, runtime, k, keep_bytes=keep_bytes)

    def row_number(own: int) -> int:
        return owned.start + (own if sampled is None else int(sampled[own : own + 1][0]))

    survey = survey_of(blocks, count, row_number, settings.normalize == "standard", runtime)
    check_survey(survey, table, settings.missing)
    if count - survey.incomplete < k:
        raise StreamkmError(f"k is {k}, and only {count - survey.incomplete} rows are complete.")
    normalization = normalization_for(settings, survey)
    sizes = normalization.magnitudes(survey.smallest, survey.largest, table.dtype, blocks.width)
    traits = Traits(k, normalization, settings.spherical, sizes, make_engine)
    return Dataset(blocks, traits, weights, survey.incomplete)


def _sample(
    runtime: Runtime, count: int, size: int, dice: Dice, weights: ScratchArray | None
) -> tuple[ScratchArray, ScratchArray | None]:
    """This rank's sampled rows, counted from its first, and their weights."""
    owned, found, step = runtime.comm.share(count), 0, SAMPLED_AT_ONCE * count // size
    most = len(owned) * size // count + 4
    indices = runtime.scratch.zeros(most, np.int64)
    taken = runtime.scratch.zeros(0 if weights is None else most, np.float64)
    for first in range(0, len(owned), step):
        part = evenly(count, size, dice, owned[first : first + step]) - owned.start
        indices[found : found + len(part)] = part
        if weights is not None:
            taken[found : found + len(part)] = weights[part]
        found += len(part)
    return indices.head(found), None if weights is None else taken.head(found)
