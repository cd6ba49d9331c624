"""A stable sort of more records than fit in memory: sample sort, with buckets in nameless files."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import naming

MOST_SPLITTERS = 48  # Each makes two files.
SAMPLE = 8192


@dataclass(frozen=True)
class Sorter:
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
        with naming(self.folder, "use a scratch file (see --scratch) in"), ExitStack() as files:
            buckets = [
                files.enter_context(self._bucket(in_memory)) for _ in range(2 * len(splitters) + 1)
            ]
            for records in read():
                self._deal(records, splitters, buckets)
            for number, bucket in enumerate(buckets):
                if number % 2:
                    yield from self._read(bucket)
                elif held := bucket.tell() // self.dtype.itemsize:
                    yield from inner.sort(partial(self._read, bucket), held)
                bucket.close()

    def _bucket(self, in_memory: bool) -> IO[bytes]:
        return io.BytesIO() if in_memory else tempfile.TemporaryFile(dir=self.folder)

    def _splitters(self, batches: Iterator[Array], count: int) -> Array:
        step = max(count // SAMPLE, 1)
        keys = np.sort(np.concatenate([self.key(records[::step]) for records in batches]))
        wanted = min(2 * count // self.batch, MOST_SPLITTERS)
        return np.unique(keys[np.arange(1, wanted + 1) * len(keys) // (wanted + 1)])

    def _deal(self, records: Array, splitters: Array, buckets: list[IO[bytes]]) -> None:
        """Odd buckets take the keys that equal a splitter. So ties, however many, need no sort."""
        keys = self.key(records)
        below = np.searchsorted(splitters, keys)
        numbers = (2 * below + (splitters.take(below, mode="clip") == keys)).astype(np.uint8)
        dealt = records.take(np.argsort(numbers, kind="stable"))
        ends = np.cumsum(np.bincount(numbers, minlength=len(buckets)))
        for bucket, (start, stop) in zip(buckets, pairwise([0, *ends]), strict=True):
            bucket.write(dealt[start:stop].tobytes())

    def _read(self, bucket: IO[bytes]) -> Iterator[Array]:
        bucket.seek(0)
        while content := bucket.read(self.batch * self.dtype.itemsize):
            self.check()
            yield np.frombuffer(content, self.dtype)
