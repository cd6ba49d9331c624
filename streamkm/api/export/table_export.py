"""An export with columns: the chosen rows, in the input's order or by cluster."""

from collections.abc import Iterable, Iterator
from operator import call
from pathlib import Path

import pyarrow as pa

from streamkm.api.export.csv_parquet_writers import write_csv, write_parquet, write_partitions
from streamkm.api.export.label_records import LabelRecords
from streamkm.api.export.row_choice import RowChoice
from streamkm.api.run import Run
from streamkm.core.settings import ExportOptions
from streamkm.jobs.cluster_sort import ClusterSort
from streamkm.output.plain_file import writing
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow
from streamkm.storage.columns.records import Records


def write_table(
    run: Run, path: Path, options: ExportOptions, runtime: Runtime, records: Records | None = None
) -> None:
    """`records` are the input's. Not collective."""
    pool, progress = runtime.pool, runtime.progress
    threshold = run.attributes.threshold if options.threshold is None else options.threshold
    choice = RowChoice(run, options, threshold, runtime, path.parent)
    own = LabelRecords(run, runtime, bool(records), None if options.drop_duplicates else threshold)
    first = pa.table(own.read(0, 1))
    schema, row_bytes = first.schema, first.nbytes + (records.row_bytes if records else 0)
    step = runtime.memory.block_rows(4 * first.nbytes, 1)
    segments = steps = [range(run.count)[at : at + step] for at in range(0, run.count, step)]
    if records:
        segments, schema = records.segments(run.count), _joined(records.schema, schema, runtime)

    def read(rows: range) -> pa.Table:
        if not (kept := choice.keeps(rows.start, rows.stop)).any():
            return first[:0]
        columns = records.read(rows.start, rows.stop).columns if records else []
        table = pa.table([*columns, *own.read(rows.start, rows.stop).values()], schema=schema)
        return table if kept.all() else table.filter(as_arrow(kept))

    def keys(rows: range) -> pa.Table:
        return own.keys(rows.start, rows.stop).filter(as_arrow(choice.keeps(rows.start, rows.stop)))

    def counted(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        progress.begin("exporting", -(-run.count // runtime.comm.size))
        for rows, table in zip(segments, tables, strict=True):
            yield table
            progress.advance(len(rows))
        progress.begin("writing")

    tables = counted(pool.stream(read, segments))
    if options.by_cluster or options.partition:
        within = own.distance if options.by_cluster else None
        sorter = ClusterSort(runtime, path.parent, own.label, within)
        batches = sorter.sort(tables, pool.stream(keys, steps), run.count, row_bytes)
        if options.partition:
            write_partitions(path, batches, own.label, pool)
            return
        tables = pool.stream(call, batches)
    with writing(path) as file:
        if path.suffix.lower() == ".parquet":
            write_parquet(file, schema, tables, runtime.memory.batch_bytes)
        elif guarded := write_csv(file, schema, tables, pool):
            progress.say(
                f"An apostrophe keeps {guarded:,} of the {'cells' if records else 'ids'} from "
                "becoming formulas in a spreadsheet. A .parquet file has them unchanged."
            )


def _joined(theirs: pa.Schema, ours: pa.Schema, runtime: Runtime) -> pa.Schema:
    """An input may come from an earlier export, and have our columns' names already."""
    fields, taken = [], {*theirs.names, *ours.names}
    for field in theirs:
        name = field.name
        while field.name in ours.names and name in taken:
            name = f"input_{name}"
        if name != field.name:
            runtime.progress.say(f"The input's column {field.name!r} is written as {name!r}.")
        fields.append(field.with_name(name))
    return pa.schema([*fields, *ours], theirs.metadata)
