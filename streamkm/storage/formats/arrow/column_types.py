"""What Arrow's types mean for rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamkm.core.arrays import Array
from streamkm.storage.columns.arrow_values import values_of
from streamkm.storage.columns.names import is_vector_name

SPARK_FIELDS = ["type", "size", "indices", "values"]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without a dictionary, or an extension of lists, such as a tensor."""
    if is_list(storage := getattr(kind, "storage_type", kind)):
        return storage
    return kind.value_type if types.is_dictionary(kind) else kind


def undictionaried(array: pa.Array) -> pa.Array:
    """Arrow cannot take from the string views that Polars has in its dictionaries."""
    if not types.is_dictionary(array.type):
        return array
    values = array.dictionary
    return (values.cast(pa.large_string()) if is_text(values.type) else values).take(array.indices)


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
    """Of a struct. A list of numbers must be named as one, or it may be a box or a place."""
    return [
        at
        for at, field in enumerate(kind)
        if item_type(field.type) is not None
        and (field.name == "values" or is_vector_name(field.name) or "struct<" in str(field.type))
    ]


def item_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of a vector's numbers; None if this is no type of vectors."""
    if is_list(kind := plain_type(kind)):
        return kind.value_type if is_number(kind.value_type) else item_type(kind.value_type)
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
