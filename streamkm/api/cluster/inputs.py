"""From what the user gave to a dataset that is ready for k-means."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamkm.api.cluster.given_centers import GivenCenters, open_centers
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.core.read_options import ReadOptions, WeightOptions
from streamkm.core.rng import CounterRng
from streamkm.core.settings import INITIALIZERS, PSC_INITIALIZER, Settings, StoreOptions
from streamkm.core.size_limits import check_limits, has_limits
from streamkm.data.blocks import BlockReader
from streamkm.data.column_means import column_means
from streamkm.data.dataset import Dataset, DatasetConfig
from streamkm.data.limits.limited_dataset import LimitedDataset
from streamkm.data.loading import normalization_for, read_weights, statistics_of
from streamkm.data.statistics import check_statistics
from streamkm.data.updated_dataset import UpdatedDataset
from streamkm.engines.interface import EngineFactory
from streamkm.jobs.column_matching import check_columns, read_options_for
from streamkm.jobs.job import Job
from streamkm.jobs.model import Model
from streamkm.jobs.sparse_conversion import converter_for
from streamkm.jobs.sparse_input import suited
from streamkm.kmeans.init.initializers import likely_sample
from streamkm.kmeans.init.sampling import stratified_indices
from streamkm.runtime.context import Runtime
from streamkm.runtime.scratch import ScratchArray
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.table import Table
from streamkm.storage.table_views import Filled, as_dense

SAMPLED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class ClusterInputs:
    table: Table
    weights: Table | None
    centers: GivenCenters | None
    fill: Array | None = None
    previous: Model | None = None  # That these rows update.


def is_named(init: Any) -> bool:
    return isinstance(init, str) and init in (*INITIALIZERS, PSC_INITIALIZER)


def open_inputs(
    job: Job, data: Any, read_options: ReadOptions, ks: list[int], settings: Settings, local: bool
) -> ClusterInputs:
    table = suited(job.open_rows(data, read_options, local), settings)
    count = min(table.shape[0], settings.sample or table.shape[0])
    if max(ks) > count:
        rows = (
            f"--sample is only {count}"
            if count < table.shape[0]
            else f"{table.name} has only {counted(count, 'row')}"
        )
        raise StreamkmError(f"k is {max(ks)}, and {rows}.")
    if has_limits(vars(settings)):
        # Rows may yet be skipped, and then fewer need room.
        early = replace(settings, max_size=None) if settings.missing == "skip" else settings
        check_limits(early, table.shape[0], ks)
    weights = _open_weights(job, table, settings, local)
    centers = None if is_named(settings.init) else open_centers(job, settings.init, table, ks)
    return ClusterInputs(table, weights, centers)


def open_new_rows(
    job: Job, data: Any, read_options: ReadOptions, previous: Model, settings: Settings, local: bool
) -> ClusterInputs:
    """For an update."""
    job.check_same("centers", previous.identity)
    job.runtime.memory.take(previous.centers.nbytes)
    table = job.open_rows(data, read_options_for(previous, read_options), local)
    check_columns(previous, table, read_options)
    table = suited(table, settings, previous)
    centers = GivenCenters(previous.centers, previous.normalization)
    weights = _open_weights(job, table, settings, local)
    return ClusterInputs(table, weights, centers, previous.fill, previous)


def _open_weights(job: Job, table: Table, settings: Settings, local: bool) -> Table | None:
    reading = WeightOptions(features=() if table.grid else None)
    weights = (
        None if settings.weights is None else as_dense(job.open(settings.weights, reading, local))
    )
    if weights and weights.owned != table.owned:
        raise StreamkmError("With local=True, each rank needs one weight for each of its rows.")
    if weights and local and (settings.sample or np.inf) < table.shape[0] and job.target.output:
        raise StreamkmError(
            "With local=True and an output, --sample and --weights exclude each other."
        )
    if table.grid and weights and weights.grid and not table.grid.has_axes_of(weights.grid):
        raise StreamkmError(
            f"The weights have the axes {weights.grid.describe()}, and the cells "
            f"{table.grid.describe()}."
        )
    return weights


def convert_if_slow(job: Job, table: Table) -> Table:
    """Text and the like that will not stay in memory is converted, to be decoded only once."""
    size = table.shape[0] * table.row_bytes
    if not table.is_slow or size <= job.runtime.memory.parsed_text_bytes * job.runtime.comm.size:
        return table
    store = job.target.subfolder("input") / "rows.zarr"
    converter_for(table, StoreOptions()).write(
        job, lambda arrays, inspect: ContainerWriter(store, arrays, job.runtime.comm, inspect), {}
    )
    stored = job.open(store)
    stored.name = table.name
    return stored


def with_means(job: Job, inputs: ClusterInputs) -> ClusterInputs:
    """In the place of missing cells."""
    table = inputs.table
    if inputs.fill is not None:
        return replace(inputs, table=Filled(table, inputs.fill))
    blocks = BlockReader(table, table.rows_of(job.runtime.comm), job.runtime, 1, passes=job.passes)
    fill, missing = column_means(blocks)
    if missing:
        job.runtime.progress.say(f"Filling in {counted(missing, 'missing cell')}.")
    return replace(inputs, table=Filled(table, fill) if missing else table, fill=fill)


def load_dataset(
    job: Job,
    inputs: ClusterInputs,
    k: int,
    settings: Settings,
    make_engine: EngineFactory,
    init_bytes: int,
) -> Dataset:
    """All rows, or those that `--sample` asks for."""
    table, runtime = inputs.table, job.runtime
    count, owned = table.shape[0], table.rows_of(runtime.comm)
    weights = None
    if inputs.weights:
        weights = read_weights(inputs.weights, table, owned, runtime.scratch)
    sampled = None
    if settings.sample and settings.sample < count:
        runtime.progress.begin("sampling")
        rng = CounterRng.from_seed(settings.seed).child("fit")
        sampled, weights = _sample(runtime, count, owned, settings.sample, rng, weights)
        blocks = BlockReader(table, owned, runtime, k, passes=job.passes)
        blocks = blocks.subset(sampled, ["sample"], k, job.passes)
        count = settings.sample
    else:
        keep_bytes = runtime.memory.for_rows(len(owned), table.shape[1], k, 2 * init_bytes)
        blocks = BlockReader(table, owned, runtime, k, keep_bytes=keep_bytes, passes=job.passes)

    def row_number(own: int) -> int:
        return owned.start + (own if sampled is None else int(sampled[own : own + 1][0]))

    def next_sample() -> Array | None:
        is_plain = sampled is None and weights is None and not table.is_sparse
        return likely_sample(count, blocks.width, k, settings, owned) if is_plain else None

    previous = inputs.previous
    moments = settings.normalize == "standard" and not previous
    statistics = statistics_of(blocks, count, row_number, moments, runtime, next_sample)
    check_statistics(statistics, table, settings.missing)
    if count - statistics.incomplete < (1 if previous else k):
        raise StreamkmError(
            f"k is {k}, and only {count - statistics.incomplete} rows are complete."
        )
    normalization = (
        previous.normalization
        if previous
        else normalization_for(settings, statistics, table.is_sparse)
    )
    sizes = normalization.magnitudes(
        statistics.smallest, statistics.largest, table.dtype, blocks.width
    )
    config = DatasetConfig(k, normalization, settings.spherical, sizes, make_engine)
    dataset = blocks, config, weights, statistics.incomplete
    if previous and previous.masses is not None:
        return UpdatedDataset(previous.centers, previous.masses, *dataset)
    return LimitedDataset(*dataset) if has_limits(vars(settings)) else Dataset(*dataset)


def _sample(
    runtime: Runtime,
    count: int,
    owned: range,
    size: int,
    rng: CounterRng,
    weights: ScratchArray | None,
) -> tuple[ScratchArray, ScratchArray | None]:
    """This rank's sampled rows, counted from its first, and their weights."""
    found, step = 0, SAMPLED_AT_ONCE * count // size
    most = len(owned) * size // count + 4
    indices = runtime.scratch.zeros(most, np.int64)
    taken = runtime.scratch.zeros(0 if weights is None else most, np.float64)
    for first in range(0, len(owned), step):
        part = stratified_indices(count, size, rng, owned[first : first + step]) - owned.start
        indices[found : found + len(part)] = part
        if weights is not None:
            taken[found : found + len(part)] = weights[part]
        found += len(part)
    return indices.head(found), None if weights is None else taken.head(found)
