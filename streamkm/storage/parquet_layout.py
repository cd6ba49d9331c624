"""Which columns of a Parquet file hold the rows, and which one names them."""

from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import types

from streamkm.base.errors import StreamkmError
from streamkm.base.reading import Choice, Reading, pick_columns
from streamkm.storage.columns import assign_roles, is_id_name


@dataclass(frozen=True)
class Layout:
    values: list[str]  # Columns' names.
    listed: bool  # Whether `values` is one column of vectors.
    within: Choice | None  # The user's choice among a vector's numbers.
    ids: str | None
    facts: dict[str, str]


def find_layout(name: str, schema: pa.Schema, reading: Reading) -> Layout:
    names, kinds = schema.names, schema.types
    if len(set(names)) < len(names):
        raise StreamkmError(f"{name} has several columns of one name. Rename them.")
    vectors = _find_vectors(name, schema, reading)
    within = None if reading.dataset is None else reading.columns
    if vectors is not None:
        reading = replace(reading, columns=[names.index(vectors) + 1])
    unfit = _unfit_columns(schema)
    if reading.columns is None and len(unfit) == len(names):
        listed = ", ".join(f"{field.name} ({field.type})" for field in list(schema)[:12])
        raise StreamkmError(f"{name} has no numbers and no lists of them, only: {listed}.")
    roles = assign_roles(reading, len(names), names, unfit)
    for at in roles.columns if vectors is None else ():
        if not (_is_number(kinds[at]) or types.is_boolean(kinds[at])):
            raise StreamkmError(f"Column {names[at]!r} of {name} is {kinds[at]}, not numbers.")
    return Layout(
        values=[names[at] for at in roles.columns],
        listed=vectors is not None,
        within=within,
        ids=None if roles.id_column is None else names[roles.id_column],
        facts=({} if vectors is None else {"vectors": repr(vectors)}) | roles.facts,
    )


def _find_vectors(name: str, schema: pa.Schema, reading: Reading) -> str | None:
    """The list column that holds the rows, if any does."""
    names = schema.names
    lists = [field.name for field in schema if _is_vector(field.type)]
    if reading.dataset is not None:
        if reading.dataset not in lists:
            found = ", ".join(lists) or "none"
            raise StreamkmError(f"{name} has no list column {reading.dataset!r}; it has: {found}.")
        return reading.dataset
    if reading.columns is not None:
        first, *others = (names[at] for at in pick_columns(reading.columns, len(names), names))
        return first if first in lists and not others else None
    if len(lists) > 1:
        raise StreamkmError(f"{name} has the lists {', '.join(lists)}. Pick one with --dataset.")
    return lists[0] if lists else None


def _unfit_columns(schema: pa.Schema) -> dict[int, str]:
    """Why each column that does not belong in the rows does not, the fittest for ids first."""
    names, kinds = schema.names, schema.types
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    marked = [name for name in index if name in names] + [
        name
        for name, kind in zip(names, kinds, strict=True)
        if is_id_name(name) and (_is_text(kind) or types.is_integer(kind))
    ]
    # An index without a name may be no more than what was left of the row numbers.
    marked.sort(key=lambda name: name.startswith("__index_level_"))
    unfit = dict.fromkeys(map(names.index, marked), "id")
    for at, kind in enumerate(kinds):
        if not _is_number(kind):
            unfit.setdefault(at, "text" if _is_text(kind) else str(kind))
    return unfit


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items; any other type itself."""
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return kind.value_type if listed else kind


def _is_vector(kind: pa.DataType) -> bool:
    return item_type(kind) != kind and _is_number(item_type(kind))


def _is_number(kind: pa.DataType) -> bool:
    return types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind)


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
