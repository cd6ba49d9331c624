"""From a table to a dataset: survey the rows, and settle how they are normalized."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamkm.base.errors import StreamkmError
from streamkm.base.normalization import Normalization
from streamkm.base.runtime import Runtime
from streamkm.base.scratch import ScratchArray, ScratchSpace
from streamkm.base.settings import Settings
from streamkm.base.table import Survey, Table
from streamkm.data.blocks import Blocks
from streamkm.data.survey import MOMENT_BYTES, Surveyor

HEAVIEST = 1e20  # Times a squared distance and the number of rows, this still fits in float64.


def survey_of(
    blocks: Blocks, count: int, row_number: Callable[[int], int], moments: bool, runtime: Runtime
) -> Survey:
    """What `convert` recorded, or else what one pass finds; for very wide rows, several."""
    recorded = blocks.table.survey
    if recorded and (recorded.mean or not moments):
        return recorded
    step, columns = runtime.memory.moments_bytes // MOMENT_BYTES, range(blocks.width * moments)
    bands = [columns[first : first + step] for first in range(0, len(columns) or 1, step)]
    runtime.progress.begin("surveying", blocks.count * len(bands))

    def survey(band: range) -> Survey:
        surveyor = Surveyor(count, band)
        blocks.map(lambda block: surveyor.add(block.rows.start, block.stored))
        return surveyor.finish(runtime.comm, row_number)

    found = [*map(survey, bands)]
    if found[0].mean is None:
        return found[0]
    mean = tuple(value for part in found for value in part.mean or ())
    deviation = tuple(value for part in found for value in part.deviation or ())
    return replace(found[0], mean=mean, deviation=deviation)


def normalization_for(settings: Settings, survey: Survey) -> Normalization:
    unit_length = settings.normalize == "l2" or settings.spherical
    if settings.normalize != "standard":
        return Normalization(unit_length)
    deviation = np.array(survey.deviation)
    return Normalization(unit_length, np.array(survey.mean), np.where(deviation > 0, deviation, 1))


def read_weights(table: Table, rows: Table, owned: range, scratch: ScratchSpace) -> ScratchArray:
    """Those of the rows `owned`."""
    if table.shape != (rows.shape[0], 1):
        raise StreamkmError(
            f"The weights have the shape {table.shape}. "
            f"Give one for each of the {rows.shape[0]:,} rows, in a single column."
        )
    weights = scratch.zeros(len(owned), np.float64)
    for span in table.spans(owned, 1 << 16):
        part = weights[span.start - owned.start : span.stop - owned.start]
        part[:] = table.read(span.start, span.stop)[:, 0]
        if len(bad := np.flatnonzero(~((part >= 0) & (part <= HEAVIEST)))):
            raise StreamkmError(
                f"The weight of row {span.start + bad[0]} is {part[bad[0]]:g}. "
                f"Weights must be from 0 to {HEAVIEST:g}."
            )
    return weights
