"""The records of any source of Arrow's batches."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamkm.storage.columns.arrow_values import as_arrow
from streamkm.storage.columns.names import distinct
from streamkm.storage.columns.records import Records
from streamkm.storage.formats.arrow.source import BatchSource, arrow_errors

MEASURED_ROWS = 256


def batch_records(
    source: BatchSource, columns: Sequence[int], index: tuple[str, range], segment_bytes: int
) -> Records:
    """`index` is one that pandas saved as a note. It becomes the first column."""
    index_name, numbers = index
    fields = [pa.field(index_name, pa.int64())] * bool(numbers)
    fields += [source.schema.field(at) for at in columns]
    names = distinct([field.name for field in fields])
    # pandas' notes would describe other rows and columns than those that are written.
    notes = {key: note for key, note in (source.schema.metadata or {}).items() if key != b"pandas"}
    typed = zip(fields, names, strict=True)
    schema = pa.schema([_without_views(field).with_name(name) for field, name in typed], notes)
    if not columns:
        return Records(schema, lambda *_: pa.table({}), (), 1)

    with arrow_errors(source.name, source.facts["format"]):
        head = next(filter(len, source.scan(columns, MEASURED_ROWS)))
    on_disk = sum(file.stat().st_size for file in source.files) // source.rows
    row_bytes = max(head.nbytes // len(head), on_disk * (len(columns) == len(source.schema)), 1)
    reader = source.reader(columns, row_bytes)

    def read(start: int, stop: int) -> pa.Table:
        with arrow_errors(source.name, source.facts["format"]):
            found = pa.Table.from_batches(reader.read(start, stop)).columns
            if own := numbers[start:stop]:
                found.insert(0, as_arrow(np.arange(own.start, own.stop, own.step)))
            return pa.Table.from_arrays(found, schema=schema)

    step = segment_bytes // row_bytes + 1
    starts = reader.segment_starts if source.decoded else range(0, source.rows, step)
    return Records(schema, read, starts, row_bytes)


def _without_views(field: pa.Field) -> pa.Field:
    """Arrow cannot reorder the string views that Polars writes."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        values = _without_views(pa.field("", kind.value_type)).type
        return field.with_type(pa.dictionary(kind.index_type, values, kind.ordered))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([*map(_without_views, kind)]))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return field.with_type(next((new for old, new in plain.items() if old == kind), kind))
