"""The search's last steps where sizes are limited: they move centers to where the rows are many."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.size_limits import SizeLimits
from streamkm.data.dataset import Dataset
from streamkm.data.limits.exchange import choose_moves
from streamkm.data.limits.limited_dataset import LimitedDataset
from streamkm.kmeans.init.auto.schedule import Step
from streamkm.kmeans.init.auto.search import Search
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence

SLIGHT = 0.01  # If a smaller share of the rows is out of place, Lloyd's iterations see to it.
UNSETTLED = 0.12  # If a larger share is out of place after a sweep, another follows.
FAR_OUT = 1.5  # Times a limit. Splits and drops bring such sizes back at less cost than prices.
SCANS, LAST_SCANS = 3, 5
SETTLED = StopCriteria(max_iter=40, tol=1e-4, negligible=2e-4)


class LimitedSearch(Search):
    def __init__(self, limits_for: Callable[[int], SizeLimits], count: int, *search: Any) -> None:
        """The limits depend on k, and are for `count` rows."""
        super().__init__(*search)
        self._limits_for, self._count = limits_for, count

    def take(self, step: Step, number: int) -> None:
        self._k = step.k
        # Limits that are met must leave the random choices as they are without limits.
        super().take(step, number - step.number * (step.action == "finish"))
        if self.partition.choose_moves:  # A step that follows may be the first after a resume.
            self.partition.choose_moves = None
            self.sample.list_choices(False)

    def even_out(self, step: Step) -> None:
        """Split the largest clusters, and drop the smallest."""
        sizes, (lower, upper) = self.partition.sizes, self._limits()
        if not self._is_needed():
            return
        far_out = (sizes > FAR_OUT * upper) | ((sizes > 0) & (FAR_OUT**2 * sizes < lower))
        if count := min(int(far_out.sum()), self._schedule.depth(step.k, 1)):
            self._split(sizes * (self.partition.gains > 0), min(count, self._spare()))
            self._sweep(1)
            self._drop(sizes, len(self.partition.live()) - step.k)
            self._summarize()

    def reprice(self, step: Step) -> None:
        """Split and drop by what that does to the loss and the prices' total, or go back."""
        if not self._is_needed():
            return
        partition = self.partition
        if not partition.prices.any():
            self._priced_sweeps()
        before, prices, value = partition.snapshot(), partition.prices.copy(), self._dual_value()
        worth = self._worth()
        gains = np.where(partition.gains > 0, partition.gains + worth - worth.min(), 0)
        wanted = max(step.k // (8 + 4 * step.number), 1) + step.k - len(partition.live())
        self._split(gains * self._step_rng.uniform(len(gains)), min(wanted, self._spare()))
        costs = self._priced_sweeps()
        self._drop(costs + self._worth(), len(partition.live()) - step.k)
        self._priced_sweeps()
        if step.number and self._dual_value() > value:  # The first prices are too rough to judge.
            partition.restore(before)
            partition.prices[:] = prices
            self._priced_sweeps()

    def finish(self, step: Step) -> None:
        if self.partition.prices.any():
            self._priced_sweeps(3 * self._schedule.effort.sweeps, LAST_SCANS)
        super().finish(step)

    def settled(self, sample: Dataset, centers: Array) -> tuple[Array, Array]:
        """With their prices. Sweeps cannot span wide gaps, so a sample is also iterated on."""
        partition, k = self.partition, len(centers)
        prices = (
            partition.prices[np.resize(partition.live(), k)].astype(float) / self.sample.unit**2
        )
        if sample.count == self._count:
            return centers, prices
        lower, upper = self._limits_for(k)
        rows = LimitedDataset(sample.blocks, sample.config, sample.weights)
        rows.limit(
            SizeLimits(lower * rows.count // self._count, -(-upper * rows.count // self._count)),
            prices,
        )
        rows.begin("meeting the size limits on the sample", passes=None)
        return run_to_convergence(rows, centers, SETTLED).state.centers, rows.prices

    def _priced_sweeps(self, times: int = 1, scans: int = SCANS) -> Array:
        partition = self.partition
        if not partition.choose_moves:
            self.sample.list_choices(True)
        partition.choose_moves = lambda batch: choose_moves(
            partition, *self._limits(), scans, batch
        )
        self._sweep(times)
        if times == 1 and (self._schedule.is_small or self._misplaced() > UNSETTLED):
            self._sweep(1)
        return self._summarize()

    def _limits(self) -> tuple[float, float]:
        """For the sample, and for as many clusters as there are now."""
        sizes, (lower, upper) = self.partition.sizes, self._limits_for(self._k)
        clusters = max(np.count_nonzero(sizes * ~self.partition.dropped), 1)
        factor = sizes.sum() / self._count * self._k / clusters
        return factor * lower, factor * upper

    def _is_needed(self) -> bool:
        return bool(self.partition.prices.any() or self._misplaced() > SLIGHT)

    def _misplaced(self) -> float:
        """The share of the rows."""
        sizes = self.partition.sizes[self.partition.live()]
        return np.abs(sizes - sizes.clip(*self._limits())).cumsum()[-1] / sizes.sum()

    def _dual_value(self) -> float:
        """The loss plus the price of the rows that are out of place, less a constant."""
        partition, (lower, upper) = self.partition, self._limits()
        excess = partition.sizes - np.where(partition.prices > 0, upper, lower)
        return math.fsum((partition.prices * excess - partition.explained)[partition.live()])

    def _worth(self) -> Array:
        return self.partition.prices * self.partition.sizes

    def _spare(self) -> int:
        return self.partition.capacity - 1 - len(self.partition.live())
