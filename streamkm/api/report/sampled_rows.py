"""Fetching the sampled rows from the input, and making sure that they are the run's."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamkm.api.report.cluster_summary import RowsByCluster
from streamkm.api.report.dense_view import DenseView
from streamkm.api.run import Run
from streamkm.api.run_input import RunInput
from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB
from streamkm.core.normalization import Normalization
from streamkm.runtime.scratch import ScratchArray

SEGMENT_BYTES = 4 * MIB
SEGMENTS_PER_THREAD = 4  # Between two deliveries to the first rank.


@dataclass(frozen=True)
class SampledRows:
    picks: RowsByCluster
    stored: ScratchArray  # The picked rows, in the input's order, on the first rank.
    places: Array  # For each pick, where its row is among those.
    normalization: Normalization

    def rows(self, picks: Array) -> Array:
        """Normalized, as the centers are."""
        return self.normalization.apply(self.stored[:][self.places[picks]])


def fetch_sample(found: RunInput, run: Run, view: DenseView, picks: RowsByCluster) -> SampledRows:
    """Collective: the ranks share the reading."""
    job, table = found.job, found.table
    comm, pool, width = job.runtime.comm, job.runtime.pool, view.centers.shape[1]
    order = np.argsort(picks.rows)
    wanted = RowsByCluster(*(values[order] for values in picks))
    segments = table.segments(range(run.count), max(SEGMENT_BYTES // table.row_bytes, 1))
    edges = np.unique(np.searchsorted(wanted.rows, [0, *(segment.stop for segment in segments)]))
    parts = [slice(*pair) for pair in pairwise(edges.tolist())]

    def take(part: slice) -> tuple[slice, Array]:
        rows = table.take(wanted.rows[part])
        found.check(rows, *(values[part] for values in wanted))
        job.runtime.progress.advance(len(rows))
        return part, view.stored(found.as_fitted(rows))

    job.runtime.progress.begin("sampling", len(order) // comm.size)
    kind = np.float64 if view.sketch else found.fitted_type
    stored = job.runtime.scratch.zeros((0 if comm.rank else len(order), width), kind)
    step = SEGMENTS_PER_THREAD * sum(comm.allgather(pool.threads))
    for first in range(0, len(parts), step):
        taken = pool.map(take, parts[first : first + step][comm.rank :: comm.size])
        for delivery in comm.alltoall([taken, *[[]] * (comm.size - 1)]):
            for part, rows in delivery:
                stored[part] = rows
    return SampledRows(picks, stored, np.argsort(order), view.normalization)
