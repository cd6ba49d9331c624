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


def as_arrow(values: Array, is_valid: Array | None = None) -> pa.Array:
    """Bytes become text. Numbers are null unless valid, which by default all but NaN are."""
    if values.dtype.kind == "S":
        lengths, width = np.strings.str_len(values), values.itemsize
        content = values.view(np.uint8).reshape(-1, width)[np.arange(width) < lengths[:, None]]
        offsets = np.concatenate([[0], lengths]).cumsum(dtype=np.int32)
        return pa.StringArray.from_buffers(len(values), *map(pa.py_buffer, (offsets, content)))
    if values.dtype.kind == "b":
        bits = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])
    is_valid = ~np.isnan(values) if is_valid is None else is_valid
    valid = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    content = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, content])


def column_of(table: pa.Table, name: str, dtype: DTypeLike) -> Array:
    return np.concatenate([np.empty(0, dtype), *(values_of(c, dtype) for c in table[name].chunks)])


def whole_numbers(strings: pa.Array, kind: str = "int64") -> pa.Array | None:
    """With null for empty text. None unless each would be written just so again, unlike 007."""
    filled = as_arrow(values_of(pc.binary_length(strings), np.int32) > 0)
    strings = pc.if_else(filled, strings, pa.nulls(len(strings), strings.type))
    try:
        strings[:8].cast(kind)  # A cast that fails is slow.
        numbers = strings.cast(kind)
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(strings.type).equals(strings) else None
