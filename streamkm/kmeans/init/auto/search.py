"""The steps of the search. Each starts from the labels, the lists and the seeds alone."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.coded_sample import CodedSample
from streamkm.data.dataset import Dataset
from streamkm.data.partition import Partition, Snapshot
from streamkm.kmeans.init.auto.schedule import BATCHES, Schedule, Step

WAITING = 0.2  # While growing, a split waits if it gains less than this share of the better ones.
EARLY = 4  # Below this part of k, one sweep of all rows is enough after each round of splits.
FEW_LACKING = 500  # Of very many clusters, each sweep empties some. One in so many may wait.
SPARED = 3  # Two close centers each seem useless, so a dropped one's nearest neighbours stay.
SUCCESS = 0.05  # A round of swaps has failed if it gains less than this share of the best split.
PATIENCE = 4  # After so many failures in a row, a round's choices are at their most random.
SETTLED = 8  # No swap can win if each drop costs so many times what the best split gains.
STABLE = 200  # Sweeps may end when at most one row in so many moves.
SPARE_VALUES, SPARE_SWEEPS = 1e6, 30  # Sweeps over so few values may go on until they are stable.
LEAST_SIGNAL = 100  # The loss, in multiples of what rounding adds to it.


class Search:
    def __init__(self, rows: Dataset, schedule: Schedule, is_int8: bool, rng: CounterRng) -> None:
        self._schedule, self._rng = schedule, rng
        runs = min(schedule.capacity * BATCHES, schedule.capacity + BATCHES + rows.count // 32)
        self.sample = CodedSample(rows, is_int8, runs, BATCHES, rng)
        self.partition = Partition(self.sample, schedule.capacity, schedule.list_length, BATCHES)
        self.seeds = np.zeros(2 * schedule.capacity, np.int64)  # A row for each half to grow from.
        self.failures, self.is_settled = 0, False

    def take(self, step: Step, number: int) -> None:
        """The `number` of a step decides its random choices."""
        self._step_rng = self._rng.child(number)
        self._salt = self._step_rng.key() >> 34
        self.failures *= step.action == "swap"
        admits = step.share > self.sample.share and step.action != "start"
        self.sample.admit(step.share)
        if admits:
            self._sweep(1)
        getattr(self, step.action)(step)

    def start(self, step: Step) -> None:
        self.partition.start()
        self.seed(step)

    def seed(self, step: Step) -> None:
        """Divide each cluster into halves."""
        self._sweep(1)
        self._summarize()
        self.partition.reseed(self.partition.live(), self.seeds)
        self._sweep(3)
        self._summarize()

    def grow(self, step: Step) -> None:
        """Split until there are k clusters, or no rows are left that differ."""
        stalled, enough = 0, step.k - step.k // FEW_LACKING
        while (count := len(self.partition.live())) < enough and stalled < 2:
            self._split(self.partition.gains, step.k - count, WAITING)
            is_early = step.share == 1 and count <= max(self._schedule.ks) // EARLY
            self._sweep(1 if is_early else 2)
            self._summarize()
            stalled = 0 if len(self.partition.live()) > count else stalled + 1

    def swap(self, step: Step) -> None:
        """Split some clusters and drop as many, and go back if the loss is then higher."""
        partition, sweeps = self.partition, self._schedule.effort.sweeps
        self.grow(step)
        before, explained, seeds = partition.snapshot(), partition.explained.copy(), self.seeds
        enough = SUCCESS * partition.gains.max()
        # Each failure makes the choices more random, so as to try what has not failed yet.
        draws = self._step_rng.uniform(2 * partition.capacity).reshape(2, -1)
        noise = 1 - min(self.failures / PATIENCE, 1) * draws
        self._split(partition.gains * noise[0] ** 2, self._schedule.depth(step.k, step.number))
        self._sweep(sweeps, until_stable=True)
        self._drop(self._summarize() * np.sqrt(np.sqrt(noise[1])), len(partition.live()) - step.k)
        self._sweep(sweeps - 1, until_stable=True)
        gain = math.fsum([*partition.explained.tolist(), *(-explained).tolist()])
        self.failures = 0 if gain > enough else self.failures + 1
        if gain < 0 or len(partition.live()) > step.k:
            partition.restore(before)
            partition.reseed(partition.live()[step.number % 4 :: 4], seeds)
            self._sweep(1)
        self._summarize()

    def finish(self, step: Step) -> None:
        self.grow(step)
        self._sweep(self._schedule.effort.sweeps, until_stable=True, updates_halves=False)
        if (lacking := step.k - len(self.partition.live())) > 0:
            self._split(self.partition.gains, lacking)

    @contextmanager
    def on_all_rows(self, number: int) -> Iterator[None]:
        """Within this block, the whole sample has labels."""
        before, seeds, share = self.partition.snapshot(), self.seeds, self.sample.share
        self.take(Step("admit", 0, 1), number)
        yield
        self.restore(before, seeds, share)

    def admit(self, step: Step) -> None:
        """`take` has given labels to the rows that join."""

    def labels(self) -> Array:
        """Of this rank's rows."""
        return self.sample.labels >> 1

    def is_limited_by_rounding(self) -> bool:
        """Whether the clusters have become too tight for int8."""
        loss = self.sample.total_loss - math.fsum(self.partition.explained.tolist())
        return loss < LEAST_SIGNAL * self.sample.noise

    def restore(self, snapshot: Snapshot, seeds: Array, share: float) -> None:
        self.sample.admit(share)
        self.partition.restore(snapshot)
        self.seeds = seeds

    def _sweep(self, times: int, until_stable: bool = False, updates_halves: bool = True) -> None:
        rows = self.sample.share * self.sample.rows.count
        spare = min(int(SPARE_VALUES / (rows * (self.sample.form.pitch + 16))), SPARE_SWEEPS)
        for done in range(times + spare * until_stable):
            self._salt += 1
            moved = self.partition.sweep(self._salt, updates_halves)
            if until_stable and moved <= (rows // STABLE if done + 1 >= times else 0):
                return

    def _summarize(self) -> Array:
        """Renews the seeds, and returns what dropping each cluster would cost."""
        partition, best_gain = self.partition, self.partition.gains.max()
        costs, self.seeds = partition.summary(max(best_gain, 1e-30) / 2**30)
        self.is_settled = costs[partition.live()].min() > SETTLED * best_gain
        return costs

    def _split(self, gains: Array, count: int, floor: float = 0) -> None:
        partition = self.partition
        best = (-gains).argsort(kind="stable")[:count]
        parents = best[gains[best] > floor * gains[best[len(best) // 4]]]
        if len(unseeded := ((partition.sizes > 1) & (partition.gains == 0)).nonzero()[0]):
            partition.reseed(unseeded, self.seeds)
        partition.split(parents, self.seeds)

    def _drop(self, costs: Array, count: int) -> None:
        partition, live = self.partition, self.partition.live()
        dropped: list[int] = []
        spared: set[int] = set()
        for cluster in live[costs[live].argsort(kind="stable")].tolist():
            if len(dropped) >= count:
                break
            if cluster not in spared:
                dropped.append(cluster)
                spare = min(SPARED, len(live) // count - 1)
                spared.update(partition.neighbours[cluster, :spare].tolist())
        partition.close(np.array(dropped, int))
        self._sweep(1)
        partition.close(np.empty(0, int))
