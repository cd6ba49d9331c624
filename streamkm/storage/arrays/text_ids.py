"""The names of an array's rows, from another array of strings."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.arrays.stored_array import ConvertedArray, StoredArray, chunk_parts
from streamkm.storage.columns.roles import MAX_ID

AT_ONCE = 1 << 14


def encoded(texts: Array) -> Array:
    return np.array([t if isinstance(t, bytes) else str(t).encode() for t in texts.tolist()], "S")


def as_ids(texts: StoredArray) -> StoredArray | None:
    """None if they are too long."""
    parts = chunk_parts(0, texts.shape[0], AT_ONCE)
    width = max((encoded(texts.read(start, stop)).itemsize for _, start, stop in parts), default=1)
    if width > MAX_ID:
        return None
    return ConvertedArray(texts, f"S{width}", lambda part: encoded(part).astype(f"S{width}"))
