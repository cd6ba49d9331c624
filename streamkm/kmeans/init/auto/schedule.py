"""How much the search does. It depends on the data's shape and the settings, never on the clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamkm.core.arrays import round_up
from streamkm.core.settings import Settings
from streamkm.kernels.search.proposals import OWN


@dataclass(frozen=True)
class Effort:
    sampled: int  # Rows for each center.
    early: int  # Rows for each center that take part while there are few centers.
    list_length: int  # For wide rows.
    growth: float  # The factor on the number of clusters, in each round of splits.
    swaps: int  # Rounds, however large the sample.
    allowance: float  # Nanoseconds, roughly, for further rounds.
    sweeps: int  # In each half of a round.
    tol_factor: float  # Lloyd's loop stops if its next update gains less than this many `tol`,
    empty: float = 0  # even with this share of the clusters empty.


EFFORTS = {
    "low": Effort(256, 48, 45, 1.8, 1, 5e6, 1, 300),
    "normal": Effort(2048, 96, 93, 1.7, 4, 7e7, 2, 5),
    "high": Effort(8192, 256, 189, 1.4, 30, 1e9, 3, 0.5),
}
BATCHES = 2
FIRST_ROWS = 512  # That take part from the start.
# A row that joins late meets every center, so all join before there are many: k / 8, within these.
MOST_COMPARED = (256, 1536)
MOST_VALUES, MOST_ROWS = 1 << 27, 1 << 20  # In a sample, unless each center needs more.
WIDEST_FLOAT = 32  # Narrower rows gain nothing from int8.


def group_count(k: int) -> int:
    return round(math.sqrt(k))


def effort_for(settings: Settings, k: int) -> Effort:
    """Probing costs about 1% of loss, so work that gains much less is left out with it."""
    effort = EFFORTS[settings.effort]
    if not settings.probes or settings.probes >= group_count(k):
        return effort
    return replace(
        effort, swaps=-(-effort.swaps // 2), tol_factor=20 * effort.tol_factor, empty=1e-3
    )


class Step(NamedTuple):
    action: str  # The name of a method of `Search`.
    k: int
    share: float  # Of the sample, that takes part.
    number: int = 0  # Of a round, or of an initialization. For `finish`: of steps for limits.


@dataclass(frozen=True)
class Schedule:
    effort: Effort
    count: int  # Rows in all.
    width: int
    ks: Sequence[int]
    n_init: int
    is_limited: bool = False

    @property
    def sample_size(self) -> int:
        k, sampled = max(self.ks), self.effort.sampled
        most = min(MOST_VALUES // self.width, MOST_ROWS) * min(sampled, 2048) // 2048
        size = max(min(sampled * max(k, 32), most), min(sampled // 8, 64) * k)
        return size if self.count > 2 * size else self.count

    @property
    def capacity(self) -> int:
        """The most clusters at any time, and one that stands for none."""
        return max(self.ks) + max(self.depth(max(self.ks), number) for number in range(3)) + 1

    @property
    def list_length(self) -> int:
        """A cluster has more neighbours, the more columns and centers there are."""
        wanted = min(4 * self.width, max(3 * math.isqrt(max(self.ks)), 24))
        filled = round_up(wanted, 8) + 8 - OWN  # Distances come in eights.
        return min(self.effort.list_length, filled, self.capacity)

    @property
    def is_small(self) -> bool:
        """Whether further sweeps under size limits cost too little to matter."""
        return self.sample_size * self.width <= 1 << 21

    @property
    def compares(self) -> bool:
        return len(self.ks) > 1 or self.n_init > 1

    def depth(self, k: int, number: int) -> int:
        """How many clusters a round of swaps splits and drops: first many, then a few."""
        return max(k // (5 + 2 * number), 1 + (number + 2) % min(1 + k // 4, 3))

    def steps(self, chosen: int | None) -> list[Step]:
        """To compare candidates, if there are several; then, once k is `chosen`, to finish it."""
        steps: list[Step] = []
        parts = 2 * len(self.ks) * self.n_init  # The candidates share half of one fit's rounds.
        for number in range(self.n_init):
            reached, share = 1, min(FIRST_ROWS / self.sample_size, 1.0)
            steps.append(Step("start", 1, share, number))
            for k in self.ks:
                for step in self._growth(reached, k, share):
                    steps.append(step)
                    share = step.share
                if self.compares:
                    steps += self._early_swaps(
                        k, share, parts, least=-(-self.effort.swaps // parts)
                    )
                    steps.append(Step("score", k, share := steps[-1].share, number))
                reached = k
        if self.compares:
            steps.append(Step("choose", 0, share := 1))
        else:
            chosen = self.ks[0]
        return [*steps, *self.last_steps(chosen, share)] if chosen else steps

    def last_steps(self, k: int, share: float) -> list[Step]:
        steps = []
        if self.is_limited and k > 1:
            steps += [Step("even_out", k, 1)] * 4
            rounds = self.effort.swaps + 2 * self.is_small
            steps += [Step("reprice", k, 1, number) for number in range(rounds)]
        return [*self._swaps(k, share), *steps, Step("finish", k, 1, len(steps))]

    def _swaps(self, k: int, share: float) -> list[Step]:
        """Most rounds work on a part of the sample, and the last on all of it."""
        least = self.effort.swaps - 1 if len(self.ks) == 1 else 0  # A sweep's winner has had some.
        early = self._early_swaps(k, share, 1, least)
        whole = min(int(self._allowance(k) / 4 / self._round_time(k, self.sample_size)), k) + 1
        late = [Step("swap", k, 1, len(early) + number) for number in range(whole)]
        return early + late if k > 1 else [Step("grow", k, 1)]

    def _early_swaps(self, k: int, share: float, parts: int, least: int) -> list[Step]:
        share = self._share(3 * self.effort.early * k, share)
        affordable = self._allowance(k) / parts / self._round_time(k, share * self.sample_size)
        rounds = max(min(int(affordable), 4 * k), least)
        return [Step("swap", k, share, number) for number in range(rounds * (k > 1))]

    def _allowance(self, k: int) -> float:
        return self.effort.allowance * min(k * k / 1024, 1)

    def _growth(self, reached: int, k: int, share: float) -> Iterator[Step]:
        most_compared = min(max(k // 8, MOST_COMPARED[0]), MOST_COMPARED[1])
        while reached < k:
            reached = min(max(int(reached * self.effort.growth), reached + 1), k)
            share = self._share(self.effort.early * reached, share)
            yield Step("grow", reached, 1 if reached > most_compared else share)

    def _share(self, rows: int, before: float) -> float:
        share = max(rows / self.sample_size, before)
        return 1 if share > 0.7 else share

    def _round_time(self, k: int, rows: float) -> float:
        """Nanoseconds, by a fit to measurements."""
        pair = 0.15 + self.width / (20 if self.width <= WIDEST_FLOAT else 170)
        row = 15 + self.width / 4 + min(k + 3, self.list_length) * pair
        return 300_000 + 6 * ((rows + 8 * k) * row + 20 * k * self.list_length)
