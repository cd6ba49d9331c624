"""Many strings that lie in one buffer, handed to Arrow without a copy."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import Array
from streamkm.storage.columns.arrow_values import values_of

_STEPS = 16


@dataclass(frozen=True)
class StringViews:
    """The strings `data[starts[i] : ends[i]]`, in ascending order and without overlap."""

    data: Array  # uint8
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Array | slice) -> "StringViews":
        return StringViews(self.data, self.starts[which], self.ends[which])

    @property
    def lengths(self) -> Array:
        return self.ends - self.starts

    def text(self, index: int) -> str:
        return self.data[self.starts[index] : self.ends[index]].tobytes().decode(errors="replace")

    def texts(self) -> list[str]:
        return [string.decode(errors="replace") for string in self.packed().to_pylist()]

    def interleaved(self, wanted: Array | None = None) -> pa.Array:
        """The strings in the even slots; those not `wanted` are null.

        Arrow's strings must adjoin, so what lies between two of ours is a null in an odd slot.
        """
        offsets = np.empty(2 * len(self) + 1, np.int32)
        offsets[:-1:2], offsets[1::2], offsets[-1] = self.starts, self.ends, len(self.data)
        if wanted is None:
            valid = np.full(len(self) // 4 + 1, 0b01010101, np.uint8)
        else:
            valid = np.packbits(wanted.astype("<u2").view(np.uint8), bitorder="little")
        buffers = [pa.py_buffer(part) for part in (valid, offsets, self.data)]
        return pa.Array.from_buffers(pa.binary(), 2 * len(self), buffers)

    def packed(self) -> pa.Array:
        """A copy of the strings alone."""
        return self.interleaved().drop_null()

    def matches(self, pattern: str) -> Array:
        return matches(self.packed(), pattern)


def matches(strings: pa.Array, pattern: str) -> Array:
    """Which strings fit the pattern as a whole. It sees bytes, so write UTF-8 as escapes."""
    found = pc.match_substring_regex(strings, f"^(?:{pattern})$").cast(pa.uint8())
    return values_of(found, bool)


def among(data: Array, members: bytes) -> Array:
    """Which bytes are one of a few. Comparisons are many times faster than a lookup table."""
    found = data == members[0]
    for member in members[1:]:
        found |= data == member
    return found


def skip(data: Array, positions: Array, passed: bytes) -> Array:
    """Each position, moved on to the first byte that is not among `passed`. One must follow."""
    for _ in range(_STEPS):
        if not (pending := among(data[positions], passed)).any():
            return positions
        positions = positions + pending
    inside = among(data, passed)  # Long runs are cheaper to look up than to walk.
    exits = np.append(np.flatnonzero(inside[:-1] > inside[1:]) + 1, len(data))
    return np.where(inside[positions], exits[np.searchsorted(exits, positions, "right")], positions)
