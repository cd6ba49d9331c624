"""Each column's mean over the cells that it has, exactly, for `--missing mean`."""

import threading

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.exact_sums import exact_value, new_accumulator
from streamkm.data.blocks import BlockReader
from streamkm.data.statistics import MOMENT_BYTES
from streamkm.engines.interface import Block
from streamkm.kernels.cpu.accumulate import add_all_exactly


def column_means(blocks: BlockReader) -> tuple[Array, int]:
    """Also the number of missing cells. One pass; for very wide rows, several. Collective."""
    table, step = blocks.table, blocks.runtime.memory.moments_bytes // MOMENT_BYTES
    groups = [slice(at, min(at + step, blocks.width)) for at in range(0, blocks.width, step)]
    blocks.runtime.progress.begin("taking the means", blocks.count * len(groups))
    means: list[float] = []
    missing = 0
    for columns in groups:
        for sums, (count, gaps) in zip(*_sums(blocks, columns), strict=True):
            if not count:
                name = (
                    repr(table.column_names[len(means)]) if table.column_names else len(means) + 1
                )
                raise StreamkmError(
                    f"Column {name} of {table.name} has no values to take the mean of. "
                    "Leave it out with --exclude."
                )
            means.append(float(exact_value(sums) / int(count)))
            missing += int(gaps)
    return np.array(means), missing


def _sums(blocks: BlockReader, columns: slice) -> tuple[Array, Array]:
    """For each column: its finite values' accumulator; and their number, and that of NaN."""
    width, adding = columns.stop - columns.start, threading.Lock()
    totals = new_accumulator(width), np.zeros((width, 2), np.int64)

    def add(own: tuple[Array, ...]) -> None:
        with adding:
            for total, part in zip(totals, own, strict=True):
                total += part

    def add_block(block: Block) -> None:
        values = np.array(block.stored[:, columns].T, np.float64, order="C")
        sums = new_accumulator(width)
        gaps, is_finite = np.isnan(values).sum(axis=1), np.isfinite(values)
        values[~is_finite] = 0
        for accumulator, column in zip(sums, values, strict=True):
            add_all_exactly(accumulator, column)
        add((sums, np.column_stack([is_finite.sum(axis=1), gaps])))

    with blocks.resumable(("means", columns.start, columns.stop), totals=lambda: totals) as current:
        blocks.map(add_block, resumable=current)
    for inherited in current.inherited():
        add(tuple(inherited))
    for total in totals:
        blocks.runtime.comm.allreduce(total)
    return totals
