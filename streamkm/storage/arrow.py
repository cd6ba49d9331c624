"""Between Arrow's arrays and NumPy's. Arrow's own conversions import pandas, which is slow."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streamkm.base.arrays import Array


def values_of(array: pa.Array, dtype: DTypeLike) -> Array:
    """A view of an Arrow array's values, nulls or not."""
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return values[array.offset :]


def fixed_width(strings: pa.Array) -> Array:
    """Arrow's strings, of which none is null, as NumPy's bytes."""
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    lengths, characters = np.diff(offsets), np.frombuffer(data or b"", np.uint8)
    grid = np.zeros((len(strings), width := lengths.max(initial=1)), np.uint8)
    grid[np.arange(width) < lengths[:, None]] = characters[offsets[0] : offsets[-1]]
    return grid.view(f"S{width}").ravel()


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
