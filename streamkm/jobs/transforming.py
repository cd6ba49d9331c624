"""The distance from every row to every center."""

from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.options import sort_options
from streamkm.base.reading import Reading
from streamkm.base.settings import Cleaning, Resources, Saving
from streamkm.data.survey import check_magnitude, incomplete_row
from streamkm.jobs.job import working
from streamkm.jobs.matching import check_columns, reading_for
from streamkm.jobs.model import Model

VALUES_AT_ONCE = 1 << 17
LEAST_ROWS = 128  # With fewer, a matrix product waits for the centers to load.
CANCELLED = 1e-4  # A squared distance below this share of the row's squared length has lost digits.


def transform(
    model: Model,
    data: Any,
    dtype: Any,
    *,
    comm: Any = None,
    **options: Any,
) -> Array:
    """Euclidean distances (n, k) from the normalized rows. Every rank computes all of them."""
    cleaning, reading, resources = sort_options(options, Cleaning, Reading, Resources)
    with working(None, [], resources, Saving(), comm, None) as job:
        table, (k, width) = job.open(data, reading_for(model, reading)), model.centers.shape
        check_columns(model, table, reading)
        distances, ruler = np.empty((table.shape[0], k), dtype), _Ruler(model.centers)
        step = max(VALUES_AT_ONCE // (k + width), LEAST_ROWS)

        def measure(span: range) -> None:
            stored, out = table.read(span.start, span.stop), distances[span.start : span.stop]
            check_magnitude(stored, table)
            for at in range(0, len(span), step):
                rows = model.normalization.apply(stored[at : at + step])
                if not (finite := np.isfinite(rows)).all():
                    incomplete = ~finite.all(axis=1)
                    if cleaning.missing == "error":
                        raise incomplete_row(table, span.start + at + int(incomplete.argmax()))
                    rows[incomplete] = np.nan
                np.sqrt(ruler.squared_distances(rows), out=out[at : at + step], casting="same_kind")

        job.runtime.workers.map(measure, list(table.spans(range(table.shape[0]), 4 * step)))
    return distances


class _Ruler:
    """‖x − c‖² = ‖x‖² − 2 x·c + ‖c‖² in one matrix product, about an origin among the centers."""

    def __init__(self, centers: Array) -> None:
        self._centers, self._origin = centers, np.median(centers, axis=0)
        moved = centers - self._origin
        self._factors = np.vstack([-2 * moved.T, np.ones(len(moved)), _squared_lengths(moved)])

    def squared_distances(self, rows: Array) -> Array:
        terms = np.empty((len(rows), len(self._factors)))
        moved = np.subtract(rows, self._origin, out=terms[:, :-2])
        terms[:, -2], terms[:, -1] = _squared_lengths(moved), 1
        squared = terms @ self._factors
        doubtful = np.flatnonzero(squared <= CANCELLED * terms[:, -2:-1])
        for start in range(0, len(doubtful), len(rows)):
            row, center = np.divmod(doubtful[start : start + len(rows)], len(self._centers))
            squared[row, center] = _squared_lengths(rows[row] - self._centers[center])
        return squared


def _squared_lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)
