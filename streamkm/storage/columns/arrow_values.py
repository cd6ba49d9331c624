"""Between Arrow's arrays and NumPy's. Arrow's own conversions import pandas, which is slow."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    lengths = values_of(pc.binary_length(strings), np.int32)
    step = max(ID_BATCH_BYTES // int(lengths.max(initial=1)), 1)
    for first in range(0, len(strings), step):
        part, width = strings[first : first + step], lengths[first : first + step].max(initial=1)
        padded = pc.ascii_rpad(part.view(pa.string()), width, "\0")
        yield np.frombuffer(padded.buffers()[2], f"S{width}", len(part))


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
