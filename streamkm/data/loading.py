"""From a table to a dataset: survey the rows, and settle how they are normalized."""

from collections.abc import Callable

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Scratch
from streamkm.base.errors import StreamkmError
from streamkm.base.normalization import Normalization
from streamkm.base.runtime import INTERPRETER, Runtime
from streamkm.base.settings import Settings
from streamkm.base.sizes import format_size
from streamkm.base.table import Survey, Table
from streamkm.base.wording import counted
from streamkm.data.blocks import Blocks
from streamkm.data.survey import Surveyor

HEAVIEST = 1e20  # Times a squared distance and the number of rows, this still fits in float64.
BYTES_PER_CENTER_VALUE = 128  # Several copies of the centers, and three of their sums.


def memory_for_centers(k: int, width: int, runtime: Runtime) -> int:
    """The bytes that each rank needs whatever the number of rows. Refuses too small a budget."""
    needed = k * (width + 8) * BYTES_PER_CENTER_VALUE
    if needed > runtime.memory:
        ranks = runtime.comm.node_size
        raise StreamkmError(
            f"{k:,} centers of {width:,} columns need --memory "
            f"{format_size((needed + INTERPRETER) * ranks)} for {counted(ranks, 'rank')}"
            f" on a node, and the budget is {format_size(runtime.budget * ranks)}."
        )
    return needed


def survey_of(
    blocks: Blocks, count: int, row_number: Callable[[int], int], moments: bool, runtime: Runtime
) -> Survey:
    """What `convert` recorded, or else what one pass finds."""
    if blocks.table.survey:
        return blocks.table.survey
    runtime.progress.begin("surveying", blocks.count)
    surveyor = Surveyor((count, blocks.width), moments)
    blocks.map(lambda block: surveyor.add(block.rows.start, block.stored))
    return surveyor.finish(runtime.comm, row_number)


def normalization_for(settings: Settings, survey: Survey) -> Normalization:
    unit_length = settings.normalize == "l2" or settings.spherical
    if settings.normalize != "standard":
        return Normalization(unit_length)
    deviation = np.array(survey.deviation)
    return Normalization(unit_length, np.array(survey.mean), np.where(deviation > 0, deviation, 1))


def read_weights(table: Table, rows: Table, owned: range, scratch: Scratch) -> Array:
    """Those of the rows `owned`."""
    if table.shape != (rows.shape[0], 1):
        raise StreamkmError(
            f"The weights have the shape {table.shape}. "
            f"Give one for each of the {rows.shape[0]:,} rows, in a single column."
        )
    weights = scratch.array(len(owned), np.float64)
    for span in table.spans(owned, 1 << 16):
        part = weights[span.start - owned.start : span.stop - owned.start]
        part[:] = table.read(span.start, span.stop)[:, 0]
        if len(bad := np.flatnonzero(~((part >= 0) & (part <= HEAVIEST)))):
            raise StreamkmError(
                f"The weight of row {span.start + bad[0]} is {part[bad[0]]:g}. "
                f"Weights must be from 0 to {HEAVIEST:g}."
            )
        scratch.release(part)
    return weights
