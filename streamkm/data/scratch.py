"""Arrays that grow with the number of rows: in memory while the budget lasts, then in files."""

import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array, aligned, round_up
from streamkm.base.errors import naming
from streamkm.base.memory_plan import MemoryPlan
from streamkm.base.sizes import KIB, MIB

SMALL = 256 * KIB  # Not worth a file.
LARGEST_FOLIO = 2 * MIB  # Touching one page may map this much around it.


class ScratchSpace:
    """The files have no names, so they vanish with the process, however it ends."""

    def __init__(self, memory: MemoryPlan, folder: Path | None) -> None:
        self._memory, self._folder = memory, folder or Path(tempfile.gettempdir())
        self._files: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()

    def array(self, size: int, dtype: Any) -> Array:
        length = size * np.dtype(dtype).itemsize
        if length > max(self._memory.free, SMALL):
            return self._in_file(length).view(dtype)
        array = aligned((size,), dtype)
        self._memory.take(length)
        weakref.finalize(array.base, self._memory.take, -length)
        return array

    def release(self, *parts: Array) -> None:
        for address, mapping in list(self._files.items()) if self._files else ():
            for part in parts:
                offset = part.ctypes.data - address
                if part.size and 0 <= offset < len(mapping):
                    skew = offset % LARGEST_FOLIO
                    length = round_up(part.nbytes + skew, LARGEST_FOLIO)
                    mapping.madvise(mmap.MADV_DONTNEED, offset - skew, length)

    def _in_file(self, length: int) -> Array:
        with (
            naming(self._folder, "write a scratch file (see --scratch) in"),
            tempfile.TemporaryFile(dir=self._folder) as file,
        ):
            # Claiming the space now makes a full disk an error here, not SIGBUS later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, length)
            file.truncate(length)
            mapping = mmap.mmap(file.fileno(), length)
        array = np.frombuffer(mapping, np.uint8)
        self._files[array.ctypes.data] = mapping
        return array
