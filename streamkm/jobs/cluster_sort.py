"""Bringing rows together by cluster, however many they are: a stable sample sort of Arrow tables.

Each batch is cut into buckets of keys, and kept in memory or in a nameless file. A few buckets at a
time are then put in order. One that is still too large is cut again.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import call
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streamkm.core.arrays import Array, stable_order
from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import file_errors
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, column_of

MOST_SPLITTERS = 255  # Each makes two buckets, and so every read from the file smaller.
SAMPLE = 1 << 15
USUAL_BATCH = 16 * MIB  # Larger ones are slower, and leave threads idle at the end.

Batch: TypeAlias = Callable[[], pa.Table]  # Any thread may load it.


class ClusterSort:
    """By the column `label`, with −1 last; then by the column `within`, if there is one."""

    def __init__(self, runtime: Runtime, folder: Path, label: str, within: str | None) -> None:
        self._runtime, self._label, self._within = runtime, label, within
        self._file = _ScratchFile(runtime.scratch_folder or folder)
        self._room = runtime.memory.sorting_bytes

    def sort(
        self, tables: Iterable[pa.Table], keyed: Iterable[pa.Table], most_rows: int, row_bytes: int
    ) -> Iterator[Batch]:
        """The batches, in order. `keyed` has the rows of `tables`, if only with their keys."""
        step = most_rows // SAMPLE + 1
        keys = [self._keys(table)[::step].copy() for table in keyed]
        if not sum(map(len, keys)):
            keys = [np.zeros(1)]
        sample = np.sort(np.concatenate(keys))
        size = len(sample) * step * row_bytes
        limit = min(max(size // 64, USUAL_BATCH), self._runtime.memory.batch_bytes)
        wanted = min(2 * size // limit + 1, MOST_SPLITTERS)
        splitters = np.unique(sample[np.arange(1, wanted + 1) * len(sample) // (wanted + 1)])
        placed = ((table, self._takes(table.nbytes)) for table in regrouped(tables, limit))
        if parts := [*self._runtime.pool.stream(lambda pair: self._cut(splitters, *pair), placed)]:
            yield from self._batches(parts, limit)

    def _takes(self, size: int) -> bool:
        """Whether memory does."""
        self._room -= size
        return self._room >= 0

    def _keys(self, table: pa.Table) -> Array:
        """NumPy orders complex numbers by real part, then imaginary."""
        labels = column_of(table, self._label, np.uint32)
        if not self._within:
            return labels
        within = column_of(table, self._within, np.float64)
        return labels + 1j * np.where(labels < 2**31, within, 0)

    def _cut(self, splitters: Array, table: pa.Table, in_memory: bool) -> "_Part":
        """Odd buckets take the keys that equal a splitter. So ties, however many, need no sort."""
        keys = self._keys(table)
        below = np.searchsorted(splitters, keys)
        buckets = 2 * below + (splitters.take(below, mode="clip") == keys)
        rows = np.append(0, np.bincount(buckets, minlength=2 * len(splitters) + 1).cumsum())
        table = table.take(as_arrow(stable_order(buckets)))
        if in_memory:
            sizes = rows * -(-table.nbytes // len(table))
            return _Part(rows, sizes, lambda first, end: [table[rows[first] : rows[end]]])
        pieces = (table[start:stop] for start, stop in pairwise(rows.tolist()))
        offsets = self._file.append(pieces)
        return _Part(
            rows, offsets, lambda first, end: self._file.read(offsets[first], offsets[end])
        )

    def _batches(self, parts: list["_Part"], limit: int) -> Iterator[Batch]:
        sizes = sum(np.diff(part.offsets) for part in parts)
        counts = sum(np.diff(part.rows) for part in parts)
        for first, end in _runs_within(np.asarray(sizes), limit):
            if not (count := int(np.asarray(counts)[first:end].sum())):
                continue
            own = np.array([part.offsets[end] - part.offsets[first] for part in parts])
            if own.sum() <= limit:
                yield partial(self._sorted, parts, first, end)
                continue
            runs = [run for run in _runs_within(own, limit) if own[slice(*run)].any()]
            loads = [partial(_loaded, parts[slice(*run)], first, end) for run in runs]
            if first % 2:
                yield from loads
            else:
                tables, keyed = (self._runtime.pool.stream(call, loads) for _ in range(2))
                yield from self.sort(tables, keyed, count, int(own.sum()) // count)

    def _sorted(self, parts: list["_Part"], first: int, end: int) -> pa.Table:
        table = _loaded(parts, first, end)
        return table.take(as_arrow(stable_order(self._keys(table))))


def regrouped(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows, in tables of about `size` bytes or more."""
    group: list[pa.Table] = []
    held = 0
    for table in filter(len, tables):
        if group and held + table.nbytes > size:
            yield pa.concat_tables(group)
            group, held = [], 0
        group.append(table)
        held += table.nbytes
    if group:
        yield pa.concat_tables(group)


class _Part(NamedTuple):
    """A table that is cut into buckets."""

    rows: Array  # Between the buckets,
    offsets: Array  # and the same in bytes.
    read: Callable[[int, int], list[pa.Table]]  # A range of buckets.


def _loaded(parts: list[_Part], first: int, end: int) -> pa.Table:
    return pa.concat_tables(table for part in parts for table in part.read(first, end))


def _runs_within(sizes: Array, limit: int) -> Iterator[tuple[int, int]]:
    """Ranges of items that add up to `limit` at most, or else are a single item."""
    ends, first = sizes.cumsum(), 0
    while first < len(sizes):
        end = int(np.searchsorted(ends, ends[first] - sizes[first] + limit, "right"))
        yield first, (first := max(end, first + 1))


class _ScratchFile:
    """Made when it is first needed, and gone with the last batch that is in it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._descriptor, self._size, self._lock = folder, -1, 0, threading.Lock()

    def append(self, tables: Iterable[pa.Table]) -> Array:
        """Returns the offsets between the tables."""
        content, offsets = pa.BufferOutputStream(), [0]
        for table in tables:
            if len(table):
                with pa.ipc.new_stream(content, table.schema) as writer:
                    writer.write_table(table)
            offsets.append(content.tell())
        with file_errors(self._folder, "write a scratch file (see --scratch) in"):
            with self._lock:
                if self._descriptor < 0:
                    with tempfile.TemporaryFile(dir=self._folder) as file:
                        self._descriptor = os.dup(file.fileno())
                    weakref.finalize(self, os.close, self._descriptor)
                start, self._size = self._size, self._size + offsets[-1]
            whole, written = memoryview(content.getvalue()), 0
            while written < len(whole):
                written += os.pwrite(self._descriptor, whole[written:], start + written)
        return start + np.array(offsets)

    def read(self, start: int, stop: int) -> list[pa.Table]:
        content, tables = pa.allocate_buffer(int(stop - start)), []
        with file_errors(self._folder, "read a scratch file in"):
            os.preadv(self._descriptor, [content], start)
        stream = pa.BufferReader(content)
        while stream.tell() < len(content):
            tables.append(pa.ipc.open_stream(stream).read_all())
        return tables
