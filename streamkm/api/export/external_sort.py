"""A stable sort of more records than fit in memory: sample sort, by way of a nameless file."""

import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors

MOST_SPLITTERS = 48  # Each makes two buckets, and so every read from the file smaller.
SAMPLE = 8192


@dataclass(frozen=True)
class ExternalSort:
    dtype: np.dtype  # Of the records.
    key: Callable[[Array], Array]
    batch: int  # The most records that are sorted at once.
    memory: int  # Bytes for buckets, which go to files if they need more.
    folder: Path
    check: Callable[[], None]  # Called between batches.

    def sort(self, read: Callable[[], Iterator[Array]], count: int) -> Iterator[Array]:
        """The `count` records that each call of `read` yields, in batches, ordered by key."""
        if count <= self.batch:
            records = np.concatenate([*read()])
            yield records.take(np.argsort(self.key(records), kind="stable"))
            return
        splitters = self._splitters(read(), count)
        size = count * self.dtype.itemsize
        in_memory = size <= self.memory
        inner = replace(self, memory=self.memory - size * in_memory)
        with (
            file_errors(self.folder, "use a scratch file (see --scratch) in"),
            io.BytesIO() if in_memory else tempfile.TemporaryFile(dir=self.folder) as file,
        ):
            edges = np.array([self._deinterleave(records, splitters, file) for records in read()])
            for bucket in range(2 * len(splitters) + 1):
                extents = edges[:, bucket : bucket + 2]
                if bucket % 2:
                    yield from self._read(file, extents)
                elif held := int(np.diff(extents).sum()) // self.dtype.itemsize:
                    yield from inner.sort(partial(self._read, file, extents), held)

    def _splitters(self, batches: Iterator[Array], count: int) -> Array:
        step = max(count // SAMPLE, 1)
        keys = np.sort(np.concatenate([self.key(records[::step]) for records in batches]))
        wanted = min(2 * count // self.batch, MOST_SPLITTERS)
        return np.unique(keys[np.arange(1, wanted + 1) * len(keys) // (wanted + 1)])

    def _deinterleave(self, records: Array, splitters: Array, file: IO[bytes]) -> Array:
        """Append the records, bucket by bucket, and return the offsets between the buckets.

        Odd buckets take the keys that equal a splitter. So ties, however many, need no sort.
        """
        keys = self.key(records)
        below = np.searchsorted(splitters, keys)
        buckets = (2 * below + (splitters.take(below, mode="clip") == keys)).astype(np.uint8)
        sizes = np.bincount(buckets, minlength=2 * len(splitters) + 1) * self.dtype.itemsize
        edges = np.cumsum([file.tell(), *sizes])
        file.write(records.take(np.argsort(buckets, kind="stable")).tobytes())
        return edges

    def _read(self, file: IO[bytes], extents: Array) -> Iterator[Array]:
        content = bytearray()
        for start, stop in extents.tolist():
            self.check()
            if content and len(content) + stop - start > self.batch * self.dtype.itemsize:
                yield np.frombuffer(content, self.dtype)
                content = bytearray()
            file.seek(start)
            content += file.read(stop - start)
        if content:
            yield np.frombuffer(content, self.dtype)
