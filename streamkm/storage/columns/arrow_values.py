"""Between Arrow's arrays and NumPy's. Arrow's own conversions import pandas, which is slow."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streamkm.core.arrays import Array
from streamkm.storage.columns.roles import ID_BATCH_BYTES


def values_of(array: pa.Array, dtype: DTypeLike) -> Array:
    """A view of an Arrow array's values, nulls or not."""
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return values[array.offset :]


def fixed_width(strings: pa.Array) -> Iterator[Array]:
    """Arrow's strings, of which none is null, as batches of NumPy's bytes.

    A single long string widens all the others, so the batches are limited in bytes.
    """
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    characters = np.frombuffer(data or b"", np.uint8)
    step = max(ID_BATCH_BYTES // int(np.diff(offsets).max(initial=1)), 1)
    for first in range(0, len(strings), step):
        lengths = np.diff(edges := offsets[first : first + step + 1])
        grid = np.zeros((len(lengths), width := lengths.max(initial=1)), np.uint8)
        grid[np.arange(width) < lengths[:, None]] = characters[edges[0] : edges[-1]]
        yield grid.view(f"S{width}").ravel()


def as_arrow(values: Array) -> pa.Array:
    """Bytes become text, and NaN null."""
    if values.dtype.kind == "S":
        lengths, width = np.strings.str_len(values), values.itemsize
        content = values.view(np.uint8).reshape(-1, width)[np.arange(width) < lengths[:, None]]
        offsets = np.concatenate([[0], lengths]).cumsum(dtype=np.int32)
        return pa.StringArray.from_buffers(len(values), *map(pa.py_buffer, (offsets, content)))
    valid = np.packbits(~np.isnan(values), bitorder="little")
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [*map(pa.py_buffer, (valid, values))])
