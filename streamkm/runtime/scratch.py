"""Arrays that grow with the number of rows: in memory while the budget lasts, then in files."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import CACHE_LINE, Array, aligned, round_up, split_by_interval
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import file_errors
from streamkm.runtime.memory_plan import MemoryPlan

SMALL = 256 * KIB  # Not worth a file.
LARGE = 16 * MIB  # Not worth memory, if it is seldom read.
LARGEST_FOLIO = 2 * MIB  # Touching one page may map this much around it.


class ScratchArray:
    """Indexed by a slice, which gives a view, or by ascending indices. `array[:]` is all of it.

    If it is in a file, the pages of a view leave memory when the view is no longer used.
    """

    def __init__(self, values: Array, mapping: mmap.mmap | None = None) -> None:
        self._values, self._mapping = values, mapping
        self.shape, self.dtype, self.in_file = values.shape, values.dtype, mapping is not None

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: slice | Array) -> Array:
        if self._mapping is None:
            return self._values[rows]
        if isinstance(rows, slice):
            return np.asarray(_MappedViewBase(self._values[rows], self._mapping))
        parts = [view[places] for view, places in self._views(rows)]
        return np.concatenate([self._values[:0], *parts])

    def __setitem__(self, rows: slice | Array, values: Any) -> None:
        if isinstance(rows, slice):
            self[rows][:] = values
            return
        for view, places in self._views(rows):
            view[places], values = values[: len(places)], values[len(places) :]

    def head(self, count: int) -> "ScratchArray":
        return ScratchArray(self._values[:count], self._mapping)

    def _views(self, indices: Array) -> Iterator[tuple[Array, Array]]:
        for near in split_by_interval(
            indices, max(4 * LARGEST_FOLIO // self._values.strides[0], 1)
        ):
            yield self[near[0] : near[-1] + 1], near - near[0]


class _MappedViewBase:
    """The base of a view into a mapped file, which NumPy keeps alive as long as any part of it."""

    def __init__(self, view: Array, mapping: mmap.mmap) -> None:
        self.__array_interface__ = view.__array_interface__
        self._view = view
        self._mapping = mapping

    def __del__(self) -> None:
        if self._view.size:
            offset = self._view.ctypes.data - np.frombuffer(self._mapping, np.uint8).ctypes.data
            skew = offset % LARGEST_FOLIO
            length = round_up(self._view.nbytes + skew, LARGEST_FOLIO)
            self._mapping.madvise(mmap.MADV_DONTNEED, offset - skew, length)


@dataclass(frozen=True)
class ScratchSpace:
    """The files have no names, so they vanish with the process, however it ends."""

    memory: MemoryPlan
    folder: Path | None  # By default, the system's temporary folder.

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> ScratchArray:
        """Padding follows the array, since kernels read a little ahead."""
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize + CACHE_LINE
        if size > max(self.memory.free, SMALL):
            mapping = self._map_file(size)
            return ScratchArray(np.ndarray(shape, dtype, mapping), mapping)
        content = aligned((size,), np.uint8)
        self.memory.take(size)
        weakref.finalize(content.base, self.memory.take, -size)
        return ScratchArray(np.ndarray(shape, dtype, content))

    def copy_of(self, values: Array) -> ScratchArray:
        """One that is seldom read. If it is large, it is in a file whatever the budget."""
        if values.nbytes <= LARGE:
            return ScratchArray(values.copy())
        mapping = self._map_file(values.nbytes)
        copy = ScratchArray(np.ndarray(values.shape, values.dtype, mapping), mapping)
        for start in range(0, len(values), step := LARGE // values[:1].nbytes + 1):
            if (piece := values[start : start + step]).any():
                copy[start : start + step] = piece
        return copy

    def _map_file(self, size: int) -> mmap.mmap:
        folder = self.folder or Path(tempfile.gettempdir())
        with (
            file_errors(folder, "write a scratch file (see --scratch) in"),
            tempfile.TemporaryFile(dir=folder) as file,
        ):
            # Allocating the space now makes a full disk an error here, not SIGBUS later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)
