"""A dense stand-in for a sample of sparse rows, for the methods that only dense rows suit."""

import threading
from dataclasses import replace

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.core.sketch import Sketch, sketch_width
from streamkm.core.sparse_rows import Rows, SparseRows, dense
from streamkm.data.blocks import BlockReader
from streamkm.data.dataset import Dataset
from streamkm.engines.interface import Block
from streamkm.engines.sparse.sparse_engine import normalized
from streamkm.storage.table import Table
from streamkm.storage.table_views import TableView

SHARE_UNIT = 2.0**-20  # Whole multiples of it add up exactly.


def search_width(table: Table) -> int:
    """That of the stand-in."""
    return sketch_width(table.shape[1]) if table.is_sparse else table.shape[1]


def stand_in(sample: Dataset) -> Dataset:
    """The sample itself if it is dense. Narrow rows get their zeros, and wide ones are sketched."""
    blocks, config = sample.blocks, sample.config
    if not blocks.is_sparse:
        return sample
    sketch = Sketch(importance_of(sample)) if sketch_width(sample.width) < sample.width else None
    table = _DenseRows(blocks, config.normalization, sketch)
    if sketch:
        config = replace(config, normalization=Normalization(config.spherical))
    rows = BlockReader(table, range(blocks.count), blocks.runtime, config.k, is_sample=True)
    return Dataset(rows, config, sample.weights)


class _DenseRows(TableView):
    def __init__(
        self, blocks: BlockReader, normalization: Normalization, sketch: Sketch | None
    ) -> None:
        super().__init__(blocks.table)
        self.shape = (blocks.count, sketch.width if sketch else blocks.width)
        self._blocks, self._normalization, self._sketch = blocks, normalization, sketch
        self.is_sparse = self.resident = False
        self.dtype = np.dtype(np.float64) if sketch else blocks.dtype
        step = blocks.runtime.memory.block_rows(2 * self.row_bytes, 1)
        self.decoded, self.segment_starts = True, range(0, blocks.count, step)

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def take(self, indices: Array) -> Array:
        return self._picked(self._blocks.rows_at(indices))

    def _picked(self, rows: Rows) -> Array:
        return (
            self._sketch.of(normalized(rows, self._normalization)) if self._sketch else dense(rows)
        )


def importance_of(sample: Dataset) -> Array:
    """Each column's sum of |x|³ over the unit rows. It is high if the column dominates many."""
    totals, adding = np.zeros(sample.width, np.int64), threading.Lock()

    def add(block: Block) -> None:
        rows = unit_rows(sample, block)
        cubes = np.square(rows.values) * np.abs(rows.values)
        with adding:
            np.add.at(totals, rows.columns, (cubes / SHARE_UNIT).astype(np.int64))

    sample.map(add)
    return sample.added(totals)


def unit_rows(sample: Dataset, block: Block) -> SparseRows:
    return normalized(block.stored, replace(sample.config.normalization, unit_length=True))
