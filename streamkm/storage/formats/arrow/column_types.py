"""What Arrow's types mean for rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamkm.core.arrays import Array
from streamkm.storage.columns.arrow_values import values_of

SPARK_FIELDS = ["type", "size", "indices", "values"]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without a dictionary or an extension, such as a tensor."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if types.is_dictionary(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    tests = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    return any(test(plain_type(kind)) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    tests = (types.is_string, types.is_large_string, types.is_string_view)
    return any(test(plain_type(kind)) for test in tests)


def is_list(kind: pa.DataType) -> bool:
    return types.is_nested(kind) and hasattr(kind, "value_type")


def is_spark_vector(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def vector_fields(kind: pa.DataType) -> list[int]:
    """Of a struct."""
    return [at for at, field in enumerate(kind) if item_type(field.type) is not None]


def item_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of a vector's numbers; None if this is no type of vectors."""
    if is_list(kind := plain_type(kind)):
        item = kind.value_type
        return item if is_number(item) else item_type(item) if is_list(plain_type(item)) else None
    if is_spark_vector(kind):
        return pa.float64()
    if types.is_struct(kind) and len(fields := vector_fields(kind)) == 1:
        return item_type(kind[fields[0]].type)
    return None


def is_floating_vector(kind: pa.DataType) -> bool:
    return (item := item_type(kind)) is not None and numpy_type(item).kind == "f"


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    if types.is_floating(kind := plain_type(kind)):
        return np.dtype(f"f{kind.byte_width}")
    if types.is_integer(kind):
        return np.dtype(f"{'i' if types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
    return np.dtype("uint8" if types.is_boolean(kind) else "float64")


def numbers_of(array: pa.Array, dtype: np.dtype[Any]) -> Array:
    """With NaN for null."""
    if types.is_decimal(plain_type(array.type)):
        array = array.cast(pa.string())  # Arrow's direct cast is not correctly rounded.
    own = np.dtype("float64") if is_text(array.type) else numpy_type(array.type)
    if array.type != (kind := pa.from_numpy_dtype(own)):
        array = array.cast(kind)
    values = values_of(array, own).astype(dtype, copy=False)
    return np.where(is_null(array), dtype.type("nan"), values) if array.null_count else values


def is_null(array: pa.Array) -> Array:
    return values_of(array.is_null().cast(pa.uint8()), bool)
