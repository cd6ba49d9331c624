"""Random numbers as a function of (seed, purpose, round, counter), whoever asks and whenever."""

import hashlib
from dataclasses import dataclass

import numpy as np

from streamkm.core.arrays import Array


def mix(state: Array) -> Array:
    """SplitMix64's finalizer: each bit of a uint64 changes about half of the result's."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state ^ state >> np.uint64(31)


def uniforms_of(state: Array) -> Array:
    """A number in [0, 1) for each uint64."""
    return (mix(state) >> np.uint64(11)) * 2.0**-53


@dataclass(frozen=True)
class CounterRng:
    name: str

    @classmethod
    def from_seed(cls, seed: int) -> "CounterRng":
        return cls(str(seed))

    def child(self, purpose: object) -> "CounterRng":
        """An independent generator for a purpose or a round."""
        return CounterRng(f"{self.name}/{purpose}")

    def key(self) -> int:
        """64 random bits."""
        return int.from_bytes(hashlib.blake2b(self.name.encode(), digest_size=8).digest())

    def uniform(self, count: int, first: int = 0) -> Array:
        """Numbers in [0, 1), by SplitMix64 (Steele, Lea and Flood 2014)."""
        state = np.arange(first + 1, first + count + 1, dtype=np.uint64)
        state = state * np.uint64(0x9E3779B97F4A7C15) + np.uint64(self.key())
        return uniforms_of(state)

    def integers(self, limit: int, count: int) -> Array:
        return (self.uniform(count) * limit).astype(np.int64)

    def distinct(self, limit: int, count: int) -> Array:
        """`count` different integers below `limit`, in the order drawn."""
        if 4 * count > limit:
            return np.argsort(self.uniform(limit), kind="stable")[:count]
        draws = count + count // 4 + 8
        while True:
            drawn = self.integers(limit, draws)
            firsts = np.sort(np.unique(drawn, return_index=True)[1])
            if len(firsts) >= count:
                return drawn[firsts[:count]]
            draws *= 2
