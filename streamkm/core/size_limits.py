"""The least and the most rows in a cluster."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.core.settings import Settings


class SizeLimits(NamedTuple):
    lower: int
    upper: int

    def are_met(self, sizes: Array) -> bool:
        return bool(self.lower <= sizes.min() and sizes.max() <= self.upper)

    def quotas(self, sizes: Array, prices: Array) -> Array:
        """The nearest sizes that the least cost allows: one with a price must be at its limit."""
        return np.select([prices > 0, prices < 0], [self.upper, self.lower], sizes.clip(*self))

    @classmethod
    def of(cls, settings: Settings, count: int, k: int) -> "SizeLimits":
        """For `count` rows that are not skipped."""
        if settings.balanced:
            return cls(count // k, -(-count // k))
        lower, upper = settings.min_size or 0, min(settings.max_size or count, count)
        clusters, rows = counted(k, "cluster"), f"there are {counted(count, 'row')} to cluster"
        if k * lower > count:
            raise StreamkmError(
                f"{clusters} of --min-size {lower:,} need {k * lower:,} rows, and {rows}. "
                f"It may be {count // k:,} at most."
            )
        if k * upper < count:
            raise StreamkmError(
                f"{clusters} of --max-size {upper:,} hold {k * upper:,} rows, and {rows}. "
                f"It must be {-(-count // k):,} at least."
            )
        return cls(lower, upper)


def has_limits(settings: Mapping[str, Any]) -> bool:
    return any(settings.get(name) for name in ("balanced", "min_size", "max_size"))


def check_limits(settings: Settings, count: int, ks: Sequence[int]) -> None:
    """Refuse limits that so many rows cannot meet."""
    if settings.sample and settings.sample < count:
        raise StreamkmError(
            "Size limits hold for the rows that are fitted, so they exclude --sample. Without "
            "it, the default start still searches on a sample."
        )
    if settings.balanced and (settings.min_size or settings.max_size):
        raise StreamkmError("--balanced sets both limits: leave out --min-size and --max-size.")
    for k in ks:
        SizeLimits.of(settings, count, k)
