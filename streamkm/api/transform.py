"""The distance from every row to every center."""

from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import LabelOptions, MissingValueOptions, OutputOptions, Resources
from streamkm.core.sparse_rows import Rows, are_complete
from streamkm.data.statistics import check_magnitude, incomplete_row
from streamkm.engines.sparse.indexed_centers import IndexedCenters
from streamkm.engines.sparse.sparse_engine import normalized
from streamkm.jobs.column_matching import check_columns, read_options_for
from streamkm.jobs.job import start_job
from streamkm.jobs.model import Model
from streamkm.jobs.sparse_input import suited
from streamkm.kernels.sparse.distance import add_matrix_product, entries_of
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.table_views import filled

VALUES_AT_ONCE = 1 << 17
LEAST_ROWS = 128  # With fewer, a matrix product waits for the centers to load.
CANCELLED = 1e-4  # A squared distance below this share of the row's squared length has lost digits.


def transform(model: Model, data: Any, dtype: Any, *, comm: Any = None, **options: Any) -> Array:
    """Euclidean distances (n, k) from the normalized rows. Every rank computes all of them."""
    cleaning, read_options, resources = sort_options(
        options, MissingValueOptions, ReadOptions, Resources
    )
    model = model.for_missing(cleaning.missing)
    with start_job(None, [], resources, OutputOptions(), comm, None) as job:
        table = job.open(data, read_options_for(model, read_options))
        k, width = model.centers.shape
        check_columns(model, table, read_options)
        table = suited(table, LabelOptions(cleaning.missing), model)
        distances = np.empty((table.shape[0], k), dtype)
        ruler = _SparseMatrix(model, job.runtime.pool) if table.is_sparse else _DenseMatrix(model)
        step = max(VALUES_AT_ONCE // (k + (int(table.row_entries) or width)), LEAST_ROWS)

        def measure(segment: range) -> None:
            stored = table.read(segment.start, segment.stop)
            out = distances[segment.start : segment.stop]
            check_magnitude(stored, table)
            for at in range(0, len(segment), step):
                rows = filled(stored[at : at + step], model.fill)
                incomplete = np.flatnonzero(~are_complete(rows))
                if len(incomplete) and cleaning.missing != "skip":
                    raise incomplete_row(table, segment.start + at + incomplete[0])
                with np.errstate(invalid="ignore"):
                    squared = ruler.squared_distances(rows)
                squared[incomplete] = np.nan
                np.sqrt(squared, out=out[at : at + step], casting="same_kind")

        job.runtime.pool.map(measure, list(table.segments(range(table.shape[0]), 4 * step)))
    return distances


class _DenseMatrix:
    """‖x − c‖² = ‖x‖² − 2 x·c + ‖c‖² in one matrix product, about an origin among the centers."""

    def __init__(self, model: Model) -> None:
        centers, self._normalization = model.centers, model.normalization
        self._centers, self._origin = centers, np.median(centers, axis=0)
        moved = centers - self._origin
        self._factors = np.vstack([-2 * moved.T, np.ones(len(moved)), _squared_lengths(moved)])

    def squared_distances(self, stored: Array) -> Array:
        rows = self._normalization.apply(stored)
        terms = np.empty((len(rows), len(self._factors)))
        moved = np.subtract(rows, self._origin, out=terms[:, :-2])
        terms[:, -2], terms[:, -1] = _squared_lengths(moved), 1
        squared = terms @ self._factors
        undecided = np.flatnonzero(squared <= CANCELLED * terms[:, -2:-1])
        for start in range(0, len(undecided), len(rows)):
            row, center = np.divmod(undecided[start : start + len(rows)], len(self._centers))
            squared[row, center] = _squared_lengths(rows[row] - self._centers[center])
        return squared


class _SparseMatrix:
    """The same, about zero."""

    def __init__(self, model: Model, pool: ThreadPool) -> None:
        self._normalization, self._norms = model.normalization, _squared_lengths(model.centers)
        self._factors = np.multiply(model.centers.T, -2, order="C")
        self._indexed = IndexedCenters(model.centers, pool)

    def squared_distances(self, stored: Rows) -> Array:
        rows = normalized(stored, self._normalization)
        lengths = np.bincount(rows.numbers, np.square(rows.values), len(rows))[:, None]
        add_matrix_product(entries_of(rows), self._factors, squared := lengths + self._norms)
        row, center = np.divmod(np.flatnonzero(squared <= CANCELLED * lengths), len(self._norms))
        squared[row, center] = self._indexed.measure(rows, row, center.astype(np.int32))
        return squared


def _squared_lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)
