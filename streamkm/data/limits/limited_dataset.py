"""Assignments that keep every cluster's size within limits.

A row goes to the center with the least squared distance plus price. An assignment depends only on
the centers and on the prices that it starts from, so those are all that a checkpoint needs.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from streamkm.core.arrays import TYPICAL_ROWS, Array
from streamkm.core.distance import squared_distances
from streamkm.core.rng import CounterRng
from streamkm.core.size_limits import SizeLimits
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.dataset import Dataset
from streamkm.data.limits.candidate_lists import CandidateLists
from streamkm.data.limits.margins import Margins
from streamkm.data.limits.overflow import move_overflow
from streamkm.data.limits.pricing import find_prices
from streamkm.data.limits.repair import FEW_LEFT, least_cost_flow, refine_prices, repair

LEAST_CANDIDATES, FEW_ENTRIES = 4, 1 << 18  # Few rows have more candidates, or all centers.
SAMPLE_ENTRIES = 1 << 20
MOST_PASSES = 8
TRUSTED = 0.02  # If new prices have moved a larger share of the rows, they may need other lists.


class LimitedDataset(Dataset):
    """Like any other until `limit` is called, and for as long as plain labels meet the limits."""

    _limits: SizeLimits | None = None
    prices: Array

    def limit(self, limits: SizeLimits, prices: Array) -> None:
        self._limits, self.start_prices, self.prices = limits, prices, prices

    def recall(self, centers: Array) -> ClusterTotals | None:
        plain = None if self._limits and self.prices.any() else super().recall(centers)
        return plain and self._within_limits(centers, plain)

    def assign(self, centers: Array, measure: bool, keep: bool = False) -> ClusterTotals:
        if self._limits and self.prices.any():
            return self._priced(centers, self._limits)
        return self._within_limits(centers, super().assign(centers, measure, keep))

    def _within_limits(self, centers: Array, plain: ClusterTotals) -> ClusterTotals:
        if not self._limits:
            return plain
        self.start_prices = self.prices
        if self._limits.are_met(plain.counts):
            return plain
        totals = self._priced(centers, self._limits)
        totals.gain += plain.gain
        return totals

    @cached_property
    def _lists(self) -> CandidateLists:
        m = max(FEW_ENTRIES // self.count, LEAST_CANDIDATES)
        return CandidateLists(self.blocks, min(m, len(self.prices)))

    def _priced(self, centers: Array, limits: SizeLimits) -> ClusterTotals:
        lists, k, start = self._lists, len(centers), self.prices
        probing = self.grouping.probing(centers) if self.grouping else None
        scale = _typical_squared_distance(centers)
        prices, least, are_few = start / scale, np.inf, self.count * lists.m <= FEW_ENTRIES
        for number in range(MOST_PASSES):
            nearest = self.engine.top_k(centers, lists.m, probing, prices * scale)
            lists.fill([centers, prices], nearest, scale)
            listed = lists.choose(prices)
            margins = refine_prices(lists, find_prices(lists, listed, limits), limits)
            first, left = (one.errors(limits).sum() for one in (listed, margins))
            is_near = left <= FEW_LEFT * k
            is_sure = lists.m == k or first <= FEW_LEFT * k + TRUSTED * self.count
            is_stuck = number > 2 and not is_near and left > 0.7 * least
            if (is_near and is_sure) or (are_few and lists.m == k) or is_stuck:
                break
            is_slow = not is_near and (not number or left > 0.5 * least)
            prices = (
                self._from_sample(centers, margins, limits, scale) if is_slow else margins.prices
            )
            least = min(left, least)
        prices, sizes = repair(lists, margins, limits, are_few)
        move_overflow(lists, centers, sizes, limits)
        self.start_prices, self.prices = start, prices * scale
        return self._assignments.adopt(centers, lists.labels, start)

    def _from_sample(
        self, centers: Array, margins: Margins, limits: SizeLimits, scale: float
    ) -> Array:
        """Rough prices from long lists. Short ones may never lead out of an island of rows."""
        k = len(centers)
        step = -(-self.count // (k * min(max(SAMPLE_ENTRIES // k**2, 16), 128)))
        starts = np.arange(0, self.count - step + 1, step)
        indices = starts + CounterRng("prices").integers(step, len(starts))
        sample = Dataset(self.blocks.subset(self.own(indices), (), k, None), self.config, None)
        lists = CandidateLists(sample.blocks, min(max(SAMPLE_ENTRIES // sample.count, 8), k))
        lists.fill([], sample.engine.top_k(centers, lists.m, None, margins.prices * scale), scale)
        lists.choose(margins.prices)
        return least_cost_flow(lists.everything()[1], margins, limits, step)[1]


def _typical_squared_distance(centers: Array) -> float:
    pairs = pairwise(centers[:: -(-len(centers) // TYPICAL_ROWS)])
    found = [squared for pair in pairs if (squared := squared_distances(*pair))]
    return float(np.median(found)) / 2 if found else 1.0
