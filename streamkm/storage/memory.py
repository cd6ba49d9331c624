"""NumPy arrays, in memory or mapped by their owner."""

import mmap
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.scratch import ScratchArray
from streamkm.storage.binary import BinaryTable, check_matrix
from streamkm.storage.stamps import stamp_content
from streamkm.storage.stored import Stored


class HeldArray(Stored):
    def __init__(self, values: Array | ScratchArray) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values

    def read(self, start: int, stop: int) -> Array:
        return self._values[start:stop]


class ArrayTable(BinaryTable):
    """The array is neither changed nor copied as a whole."""

    def __init__(self, values: Array, files: list[Path]) -> None:
        check_matrix("the array", values.shape, values.dtype)
        stored = HeldArray(values)
        super().__init__(stored, "the array", partial(stamp_content, stored), {}, files=files.copy)
        self.resident = not _is_mapped(values)

    def content(self, share: float) -> None:
        """The identity covers every value."""


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)
