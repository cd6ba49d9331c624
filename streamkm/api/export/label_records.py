"""Each row with its label and distance, in the input's order or by cluster."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from streamkm.api.export.external_sort import ExternalSort
from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.output.plain_file import writing
from streamkm.runtime.context import Runtime


def write_records(run: Run, path: Path, by_cluster: bool, runtime: Runtime) -> None:
    from streamkm.api.export.csv_parquet_writers import (  # Late: it needs Arrow.
        write_csv,
        write_parquet,
    )

    dtype, pool = _records(run, 0, 1).dtype, runtime.pool
    length = runtime.memory.export_rows(dtype.itemsize)

    def read() -> Iterator[Array]:
        for start in range(0, run.count, length):
            runtime.comm.check()
            yield _records(run, start, min(start + length, run.count))

    def counted(batches: Iterator[Array]) -> Iterator[Array]:
        for records in batches:
            yield records
            runtime.progress.advance(len(records))

    folder = runtime.scratch_folder or path.parent
    sorter = ExternalSort(
        dtype, _cluster_order, 2 * length, runtime.memory.sorting_bytes, folder, runtime.comm.check
    )
    batches = counted(sorter.sort(read, run.count) if by_cluster else read())
    runtime.progress.begin("exporting", -(-run.count // runtime.comm.size))
    with writing(path) as file:
        if path.suffix.lower() == ".parquet":
            write_parquet(file, dtype, batches, pool, group_rows=4 * length)
        elif guarded := write_csv(file, dtype, batches, pool):
            runtime.progress.say(
                f"An apostrophe keeps {guarded:,} of the ids from becoming formulas in a "
                "spreadsheet. A .parquet file has them unchanged."
            )


def _records(run: Run, start: int, stop: int) -> Array:
    """The export's columns, as fields."""
    read = partial(run.output.read, start=start, stop=stop)
    columns = {"id": read("ids")} if "ids" in run.output.names else {"row": np.arange(start, stop)}
    columns |= {"label": read("labels"), "distance": read("distances")}
    if run.parents is not None:
        columns["group"] = np.where(columns["label"] < 0, -1, run.parents[columns["label"]])
    if "top_labels" in run.output.names:
        labels, distances = read("top_labels"), read("top_distances")
        for place in range(1, labels.shape[1]):
            columns[f"label_{place + 1}"] = labels[:, place]
            columns[f"distance_{place + 1}"] = distances[:, place]
    records = np.empty(stop - start, [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records


def _cluster_order(records: Array) -> Array:
    """NumPy orders complex numbers by real part, then imaginary. Skipped rows come last."""
    keys = np.empty(len(records), np.complex128)
    keys.real, keys.imag = records["label"], records["distance"]
    keys[records["label"] < 0] = np.inf
    return keys
