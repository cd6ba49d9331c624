"""From a table to a dataset: its statistics, its normalization and its weights."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.normalization import Normalization
from streamkm.core.settings import Settings
from streamkm.data.blocks import BlockReader
from streamkm.data.statistics import MOMENT_BYTES, StatisticsCollector
from streamkm.engines.interface import Block
from streamkm.runtime.context import Runtime
from streamkm.runtime.scratch import ScratchArray, ScratchSpace
from streamkm.storage.table import DataStatistics, Table

HEAVIEST = 1e20  # Times a squared distance and the number of rows, this still fits in float64.


def statistics_of(
    blocks: BlockReader,
    count: int,
    row_number: Callable[[int], int],
    moments: bool,
    runtime: Runtime,
    sampled: Callable[[], Array | None],
) -> DataStatistics:
    """What `convert` recorded, or else what one pass finds; for very wide rows, several.

    The pass also takes the rows that are likely to be `sampled` next.
    """
    recorded = blocks.table.statistics
    if recorded and (recorded.mean or not moments):
        return recorded
    step, columns = runtime.memory.moments_bytes // MOMENT_BYTES, range(blocks.width * moments)
    column_groups = [columns[first : first + step] for first in range(0, len(columns) or 1, step)]
    runtime.progress.begin("taking statistics", blocks.count * len(column_groups))

    def statistics(column_group: range) -> DataStatistics:
        collector = StatisticsCollector(count, column_group, row_number)

        def add(block: Block) -> None:
            collector.add(block.rows.start, block.stored)

        name = ("statistics", column_group.start, column_group.stop)
        with blocks.resumable(name, totals=collector.totals) as current:
            if blocks.keeps_all or current.is_resumed or (indices := sampled()) is None:
                blocks.map(add, resumable=current)
            else:
                blocks.map_and_take(add, indices, current)
        for totals in current.inherited():
            collector.add_totals(totals)
        return collector.finish(runtime.comm)

    found = [*map(statistics, column_groups)]
    if found[0].mean is None:
        return found[0]
    mean = tuple(value for part in found for value in part.mean or ())
    deviation = tuple(value for part in found for value in part.deviation or ())
    return replace(found[0], mean=mean, deviation=deviation)


def normalization_for(
    settings: Settings, statistics: DataStatistics, is_sparse: bool
) -> Normalization:
    """Sparse rows are not centered, which would move no distance."""
    unit_length = settings.normalize == "l2" or settings.spherical
    if settings.normalize != "standard":
        return Normalization(unit_length)
    deviation = np.array(statistics.deviation)
    mean = np.zeros(len(deviation)) if is_sparse else np.array(statistics.mean)
    return Normalization(unit_length, mean, np.where(deviation > 0, deviation, 1))


def read_weights(table: Table, rows: Table, owned: range, scratch: ScratchSpace) -> ScratchArray:
    """Those of the rows `owned`."""
    if table.shape != (rows.shape[0], 1):
        raise StreamkmError(
            f"The weights have the shape {table.shape}. "
            f"Give one for each of the {rows.shape[0]:,} rows, in a single column."
        )
    weights = scratch.zeros(len(owned), np.float64)
    for segment in table.segments(owned, 1 << 16):
        part = weights[segment.start - owned.start : segment.stop - owned.start]
        part[:] = table.read(segment.start, segment.stop)[:, 0]
        if len(bad := np.flatnonzero(~((part >= 0) & (part <= HEAVIEST)))):
            raise StreamkmError(
                f"The weight of row {segment.start + bad[0]} is {part[bad[0]]:g}. "
                f"Weights must be from 0 to {HEAVIEST:g}."
            )
    return weights
