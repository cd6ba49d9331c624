"""Rows and centers as the report measures and draws them: wide sparse ones are sketched."""

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.core.sketch import Sketch, sketch_width
from streamkm.core.sparse_rows import Rows, SparseRows, dense
from streamkm.engines.sparse.sparse_engine import normalized


class DenseView:
    def __init__(self, run: Run) -> None:
        self._run, self.centers, self.normalization = run, run.centers, run.normalization
        self.sketch, width = None, run.centers.shape[1]
        if run.attributes.sparse and sketch_width(width) < width:
            self.sketch = sketch = Sketch(np.einsum("i,ij,ij->j", run.sizes, *[run.centers] * 2))
            self.centers = np.concatenate([sketch.of(SparseRows.of(c[None])) for c in run.centers])
            self.normalization = Normalization()

    def stored(self, rows: Rows) -> Array:
        """Rows that `normalization` brings among the `centers`."""
        if not self.sketch:
            return dense(rows)
        return self.sketch.of(normalized(SparseRows.of(rows), self._run.normalization))
