"""Which rows an export keeps: not the duplicates, and only so many of each cluster."""

from collections.abc import Iterator
from operator import call
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.settings import ExportOptions
from streamkm.jobs.cluster_sort import ClusterSort
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, column_of

ROW_BYTES = 20


class RowChoice:
    """A cluster's rows are ranked by their distance or by a random number, and then in order.

    All that is remembered of a cluster is the last row that it keeps.
    """

    def __init__(
        self,
        run: Run,
        options: ExportOptions,
        threshold: float | None,
        runtime: Runtime,
        folder: Path,
    ) -> None:
        self._run, self._options, self._runtime = run, options, runtime
        self._threshold = threshold if options.drop_duplicates else None
        self._rng = CounterRng.from_seed(options.seed).child("balanced sample")
        self._last: tuple[Array, Array] | None = None
        if options.per_cluster or options.balanced_sample:
            self._last = self._last_kept(folder)

    def keeps(self, start: int, stop: int) -> Array:
        kept = self._are_unique(start, stop)
        if self._last:
            labels, scores = self._scores(start, stop)
            last_scores, last_rows = (values.take(labels) for values in self._last)
            is_tied = (scores == last_scores) & (np.arange(start, stop) <= last_rows)
            kept &= (scores < last_scores) | is_tied
        return kept

    def _are_unique(self, start: int, stop: int) -> Array:
        if self._threshold is None:
            return np.ones(stop - start, bool)
        return ~(self._run.output.read("similarity", start, stop) >= self._threshold)

    def _scores(self, start: int, stop: int) -> tuple[Array, Array]:
        labels = self._run.output.read("labels", start, stop)
        if self._options.per_cluster:
            return labels, self._run.output.read("distances", start, stop)
        return labels, self._rng.uniform(stop - start, start)

    def _candidates(self) -> Iterator[pa.Table]:
        count, step = self._run.count, self._runtime.memory.block_rows(ROW_BYTES, 1)

        def read(start: int) -> pa.Table:
            labels, scores = self._scores(start, stop := min(start + step, count))
            rows = np.flatnonzero(self._are_unique(start, stop) & (labels >= 0))
            columns = map(as_arrow, (labels[rows], scores[rows], start + rows))
            return pa.table([*columns], ["label", "score", "row"])

        return self._runtime.pool.stream(read, range(0, count, step))

    def _last_kept(self, folder: Path) -> tuple[Array, Array]:
        """Each cluster's score and row. The last entry is for the label −1."""
        runtime, k = self._runtime, len(self._run.sizes)
        runtime.progress.begin("choosing rows")
        sizes = np.zeros(k, np.int64)
        for table in self._candidates():
            sizes += np.bincount(column_of(table, "label", np.int32), minlength=k)
        if self._options.per_cluster:
            quotas = np.minimum(sizes, min(self._options.per_cluster, self._run.count))
        else:
            quotas = even_shares(sizes, self._options.balanced_sample or 0, self._rng.child("odd"))
            if quotas.sum() < (self._options.balanced_sample or 0):
                runtime.progress.say(f"There are only {quotas.sum():,} rows to sample from.")
        scores, rows = np.full(k + 1, -np.inf), np.full(k + 1, -1)
        places, passed = np.where(quotas, sizes.cumsum() - sizes + quotas - 1, -1), 0
        given = self._candidates(), self._candidates(), self._run.count, ROW_BYTES
        batches = ClusterSort(runtime, folder, "label", "score").sort(*given)
        for table in runtime.pool.stream(call, batches):
            clusters = np.flatnonzero((passed <= places) & (places < passed + len(table)))
            scores[clusters] = column_of(table, "score", np.float64)[places[clusters] - passed]
            rows[clusters] = column_of(table, "row", np.int64)[places[clusters] - passed]
            passed += len(table)
        return scores, rows


def even_shares(sizes: Array, total: int, rng: CounterRng) -> Array:
    """Small clusters give all their rows, and the others equally many, give or take one."""
    if total >= sizes.sum():
        return sizes
    ascending = np.sort(sizes)
    levels = (total - ascending.cumsum() + ascending) // np.arange(len(sizes), 0, -1)
    shares = np.minimum(sizes, levels[np.argmax(levels < ascending)])
    larger = np.flatnonzero(shares < sizes)
    shares[larger[rng.distinct(len(larger), total - int(shares.sum()))]] += 1
    return shares
