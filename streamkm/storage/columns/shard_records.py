"""The records of several shards under one schema, with the columns in their folders' names."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamkm.core.errors import StreamkmError
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, whole_numbers
from streamkm.storage.columns.records import Records, records_of
from streamkm.storage.table import Table

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def joined_records(
    name: str, labels: Sequence[str], tables: Sequence[Table], runtime: Runtime, others_only: bool
) -> Records:
    """A column that a shard lacks is null there."""
    parts = [records_of(table, runtime, others_only) for table in tables]
    starts, hive = [0, *accumulate(table.shape[0] for table in tables)], _hive_columns(labels)
    fields: dict[str, list[pa.Field]] = defaultdict(list)
    for schema in (part.schema for part in parts):
        for field in schema:
            fields[field.name] += [field] * (field not in fields[field.name])
    own = [_common_field(name, alike) for alike in fields.values()]
    added = [pa.field(key, values.type) for key, values in hive.items() if key not in fields]
    schema = pa.schema(own + added, parts[0].schema.metadata)

    def read(start: int, stop: int) -> pa.Table:
        shard = bisect_right(starts, start) - 1
        found, columns = parts[shard].read(start - starts[shard], stop - starts[shard]), []
        present = set(found.schema.names)
        for field in schema:
            if field.name in present:
                column = found[field.name]
            elif field.name in hive:
                column = pa.repeat(hive[field.name][shard], stop - start)
            else:
                column = pa.nulls(stop - start, field.type)
            try:
                columns.append(column if column.type == field.type else column.cast(field.type))
            except pa.ArrowException as error:
                raise _unlike(name, fields[field.name]) from error
        return pa.Table.from_arrays(columns, schema=schema)

    cuts = [
        start + rows.start
        for start, part, table in zip(starts, parts, tables, strict=False)
        for rows in part.segments(table.shape[0])
    ]
    return Records(schema, read, cuts, max(part.row_bytes for part in parts))


def _common_field(name: str, alike: list[pa.Field]) -> pa.Field:
    schemas = [pa.schema([field]) for field in alike]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].with_nullable(True)
    except pa.ArrowException:
        if any(pa.types.is_nested(field.type) for field in alike):
            raise _unlike(name, alike) from None
        return pa.field(alike[0].name, pa.large_string())


def _unlike(name: str, alike: list[pa.Field]) -> StreamkmError:
    kinds = " and ".join(dict.fromkeys(str(field.type) for field in alike))
    return StreamkmError(
        f"Column {alike[0].name!r} is {kinds} in the shards of {name}. Give it one type."
    )


def _hive_columns(labels: Sequence[str]) -> dict[str, pa.Array]:
    """For folders named key=value: each shard's value, as a whole number if all are, or as text."""
    values: dict[str, list[str]] = defaultdict(lambda: [HIVE_NULL] * len(labels))
    for shard, label in enumerate(labels):
        for key, mark, value in (part.partition("=") for part in PurePath(label).parent.parts):
            if mark:
                values[unquote(key)][shard] = unquote(value)
    columns = {}
    for key, texts in values.items():
        places = as_arrow(np.arange(len(texts)), np.array(texts) != HIVE_NULL)
        strings = as_arrow(np.strings.encode(texts, "utf-8", "replace")).take(places)
        columns[key] = whole_numbers(strings) or strings
    return columns
