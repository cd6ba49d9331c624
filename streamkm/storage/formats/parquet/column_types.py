"""What the types of a Parquet file's columns mean for rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamkm.core.errors import StreamkmError
from streamkm.storage.columns.typed_columns import NUMBERS, TEXT, VECTORS, Column


def columns_of(name: str, schema: pa.Schema) -> list[Column]:
    if len(set(schema.names)) < len(schema.names):
        raise StreamkmError(f"{name} has several columns of one name. Rename them.")
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [Column(field.name, _kind(field.type), field.name in index) for field in schema]


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items; any other type itself."""
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return kind.value_type if listed else kind


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    if types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if types.is_integer(kind):
        return np.dtype(f"{'i' if types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
    return np.dtype("uint8" if types.is_boolean(kind) else "float64")


def _kind(kind: pa.DataType) -> str:
    numeric = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    if any(test(item_type(kind)) for test in numeric):
        return NUMBERS if item_type(kind) == kind else VECTORS
    plain = kind.value_type if types.is_dictionary(kind) else kind
    text = types.is_string(plain) or types.is_large_string(plain) or types.is_string_view(plain)
    return TEXT if text else str(kind)
