"""Vectors in one column: lists, tensors, Spark's vectors, and text such as "[0.1, 0.2]"."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import MAX_SPARSE_COLUMNS, Array
from streamkm.storage.columns.arrow_values import values_of
from streamkm.storage.formats.arrow import column_types as kinds

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|-?inf"
_CALL = r"[A-Za-z_][\w.]*\("  # As in tensor([1., 2.]) or np.float32(0.5).
_AROUND_NUMBERS = rf"dtype=[\w.]+|device='[\w:]+'|{_CALL}|[][(){{}},;]"
LEAST_BARE = 8  # Without brackets, fewer numbers may be an address or a date.


def text_lengths(cells: Sequence[str | None]) -> list[int]:
    """How many numbers each filled cell has; empty unless most cells look like vectors."""
    filled = [cell.strip() for cell in cells if cell and cell.strip() not in ("", "[]")]
    lengths = []
    for cell in filled:
        words = re.sub(_AROUND_NUMBERS, " ", cell.replace("...", " ")).split()
        least = 2 if re.match(rf"({_CALL})?[\[({{]", cell) else LEAST_BARE
        is_interval = cell[0] + cell[-1] in ("(]", "[)")
        if (
            not is_interval
            and len(words) >= least
            and all(re.fullmatch(_NUMBER, word) for word in words[:16])
        ):
            lengths.append(len(words))
    return lengths if 2 * len(lengths) > len(filled) else []


def flattened(vectors: pa.Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """All numbers end to end, and how many each vector has. A null one has none."""
    vectors = kinds.undictionaried(getattr(vectors, "storage", vectors))
    if kinds.is_text(vectors.type):
        return _parsed(vectors.cast(pa.large_string()), dtype)
    if kinds.is_spark_vector(vectors.type) and not has_sparse(vectors):
        return flattened(vectors.flatten()[-1], dtype)
    if kinds.is_spark_vector(vectors.type):
        found = spark_entries(vectors)
        values = np.zeros(found.lengths.sum())
        values[(found.lengths.cumsum() - found.lengths)[found.rows] + found.places] = found.values
        return values, found.lengths
    if pa.types.is_struct(vectors.type):
        return flattened(vectors.flatten()[kinds.vector_fields(vectors.type)[0]], dtype)
    lengths, items = _whole_numbers(pc.list_value_length(vectors)), vectors.flatten()
    if kinds.is_number(items.type) or kinds.is_text(items.type):
        return kinds.numbers_of(items, dtype), lengths
    values, inner = flattened(items, dtype)
    return values, np.diff(np.append(0, inner.cumsum())[np.append(0, lengths.cumsum())])


def _parsed(texts: pa.Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    try:  # Most are JSON, which needs no slow pattern.
        lists = pc.split_pattern(pc.ascii_trim(texts, "[]"), ",")
        numbers = kinds.numbers_of(pc.ascii_trim_whitespace(lists.flatten()), dtype)
        return numbers, _whole_numbers(pc.list_value_length(lists))
    except pa.ArrowInvalid:
        if pc.match_substring(texts, "...").true_count:
            raise pa.ArrowInvalid(
                "its vectors were printed with '...' for most of their numbers, which are lost. "
                "Save them again, as lists"
            ) from None
    bare = pc.ascii_trim_whitespace(pc.replace_substring_regex(texts, _AROUND_NUMBERS, " "))
    bare = pc.if_else(pc.equal(bare, ""), None, bare)
    return flattened(pc.ascii_split_whitespace(bare), dtype)


class SparkEntries(NamedTuple):
    rows: Array
    places: Array
    values: Array
    lengths: Array  # Of each vector.


def has_sparse(vectors: pa.Array) -> bool:
    """Whether these are Spark's vectors, and some of them are sparse."""
    if not kinds.is_spark_vector(vectors.type):
        return False
    return bool(((_whole_numbers(vectors.flatten()[0]) == 0) & ~kinds.is_null(vectors)).any())


def spark_entries(vectors: pa.Array) -> SparkEntries:
    kind, size, indices, numbers = vectors.flatten()
    values, counts = flattened(numbers, np.dtype("float64"))
    is_sparse = _whole_numbers(kind) == 0
    lengths = np.where(is_sparse, _whole_numbers(size), counts)
    rows, stated = np.repeat(np.arange(len(counts)), counts), _whole_numbers(indices.flatten())
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    if len(stated) == is_sparse[rows].sum():
        places[is_sparse[rows]] = stated
    is_outside = ((places < 0) | (places >= lengths[rows])).any() or indices.flatten().null_count
    if len(stated) != is_sparse[rows].sum() or is_outside or lengths.max() > MAX_SPARSE_COLUMNS:
        raise pa.ArrowInvalid(f"a sparse vector is faulty, or longer than {MAX_SPARSE_COLUMNS:,}")
    return SparkEntries(rows, places, values, lengths)


def _whole_numbers(array: pa.Array) -> Array:
    """With 0 for null."""
    numbers = values_of(array.cast(pa.int64()), np.int64)
    return np.where(kinds.is_null(array), 0, numbers) if array.null_count else numbers
