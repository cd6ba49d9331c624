"""One pass over a run's labels and distances, for all that a report says of each cluster."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array, split_by_interval
from streamkm.core.byte_sizes import MIB
from streamkm.core.rng import CounterRng
from streamkm.runtime.context import Runtime

ROWS_AT_ONCE = 1 << 16
EXAMPLES = 3
LISTED_CLUSTERS = 20_000  # Of more, the page shows only the largest and the smallest.
# The sample takes equally many rows from each cluster. Its size goes by k and d alone.
SAMPLE_ROWS, SAMPLE_VALUES = 200_000, 1 << 21
SAMPLE_PER_CLUSTER = (16, 1500)  # The least and the most.


class RowsByCluster(NamedTuple):
    """Some rows of each cluster, ordered by cluster."""

    rows: Array
    labels: Array
    distances: Array

    def of(self, cluster: int) -> slice:
        return slice(*np.searchsorted(self.labels, np.array([cluster, cluster + 1], np.int32)))


@dataclass(frozen=True)
class ClusterSummary:
    typical: RowsByCluster  # Nearest first.
    outlying: RowsByCluster  # Farthest first.
    sample: RowsByCluster  # In random order within each cluster.
    radii: Array  # (k,) the root of the mean squared distance; NaN for an empty cluster.
    names: dict[int, str]  # Of the typical and outlying rows: their ids, or else their numbers.


class TopRowsByCluster:
    """Keeps the `count` rows of lowest score in each cluster, the earlier ones on a tie."""

    def __init__(self, k: int, count: int) -> None:
        self.picks = RowsByCluster(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))
        self._count, self._scores = count, np.empty(0)
        self._bars = np.append(np.full(k, np.inf), -np.inf)  # The last is for the label −1.

    def offer(self, batch: RowsByCluster, scores: Array) -> None:
        better = np.flatnonzero(scores < self._bars.take(batch.labels))
        if not len(better):
            return
        both = zip((*self.picks, self._scores), (*batch, scores), strict=True)
        rows, labels, distances, scores = (np.append(old, new[better]) for old, new in both)
        # Stable sorts are quick on the part that is in order already.
        order = np.argsort(labels + 1j * scores, kind="stable")
        places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        kept, last = order[places < self._count], order[places == self._count - 1]
        self.picks = RowsByCluster(rows[kept], labels[kept], distances[kept])
        self._scores = scores[kept]
        self._bars[labels[last]] = scores[last]


def summarize_clusters(run: Run, width: int, runtime: Runtime) -> ClusterSummary:
    k = len(run.sizes)
    quota = int(np.clip(min(SAMPLE_ROWS, SAMPLE_VALUES // width) // k, *SAMPLE_PER_CLUSTER))
    typical = TopRowsByCluster(k, EXAMPLES)
    outlying = TopRowsByCluster(k, EXAMPLES)
    sample = TopRowsByCluster(k, quota)
    # Only about the `quota` lowest random numbers of a cluster can end up in its sample.
    chances = np.append((2 * quota + 32) / np.maximum(run.sizes, 1), 0)
    losses = np.zeros(k + 1)
    runtime.progress.begin("reading labels", -(-run.count // runtime.comm.size))
    step = max(ROWS_AT_ONCE, 4 * k)  # Each batch costs a sort of the rows that are kept.
    for start in range(0, run.count, step):
        runtime.comm.check()
        labels = run.output.read("labels", start, start + step)
        distances = run.output.read("distances", start, start + step)
        batch = RowsByCluster(np.arange(start, start + len(labels)), labels, distances)
        uniforms = CounterRng("report").uniform(len(labels), start)
        typical.offer(batch, distances)
        outlying.offer(batch, -distances)
        sample.offer(batch, np.where(uniforms < chances.take(labels), uniforms, np.inf))
        losses += np.bincount(labels + 1, np.square(distances), k + 1)
        runtime.progress.advance(len(labels))
    radii = np.sqrt(losses[1:] / np.where(run.sizes, run.sizes, np.nan))
    names = _names(run, np.union1d(typical.picks.rows, outlying.picks.rows), runtime)
    return ClusterSummary(typical.picks, outlying.picks, sample.picks, radii, names)


def _names(run: Run, rows: Array, runtime: Runtime) -> dict[int, str]:
    if "ids" not in run.output.names:
        return {row: str(row) for row in rows.tolist()}
    names: dict[int, str] = {}
    step = 4 * MIB // run.output.read("ids", 0, 1).itemsize
    for near in split_by_interval(rows, step):
        runtime.comm.check()
        ids = run.output.read("ids", int(near[0]), int(near[-1]) + 1)
        names |= {row: ids[row - near[0]].decode(errors="replace") for row in near.tolist()}
    return names
