"""`export`: a run's labels or centers, in a file that other programs read."""

import csv
import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import StreamkmError
from streamkm.base.options import sort_options
from streamkm.base.progress import Progress
from streamkm.base.runtime import Runtime
from streamkm.base.settings import Resources
from streamkm.base.signals import raise_if_signalled
from streamkm.base.sizes import KIB, MIB
from streamkm.jobs.derived import make_way
from streamkm.jobs.run import Run, load
from streamkm.jobs.runtime import running
from streamkm.storage.durable import write_atomically
from streamkm.storage.sorting import Sorter

BARE, WITH_COLUMNS = (".txt", ".npy"), (".csv", ".parquet")
LABELS_AT_ONCE = 1 << 18
BATCH_BYTES = (256 * KIB, 4 * MIB)  # The least and the most.
BATCHES_PER_THREAD = 12  # Records, their columns and their text, with room for the allocators.


def export(
    run: Run | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    by_cluster: bool = False,
    centers: bool = False,
    force: bool = False,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Path:
    """Write the labels of a run, or its `centers`, to a .txt, .npy, .csv or .parquet file.

    The last two also hold each row's id or number and its distance; `by_cluster` orders them by
    cluster, then distance, then row. The other options are the flags of `streamkm export`.
    """
    (resources,) = sort_options(options, Resources)
    run, path = load(run), Path(output)
    kind = path.suffix.lower()
    _check_request(path, by_cluster, centers)

    def write() -> None:
        make_way(path, run, force)
        if centers:
            _write_centers(run, path, runtime)
        elif kind in WITH_COLUMNS:
            _write_records(run, path, by_cluster, runtime)
        elif kind == ".npy":
            _write_labels_npy(run, path)
        else:
            write_labels_text(run, path)

    with running(resources, comm, progress) as runtime:
        runtime.comm.once(write)
    return path


def write_labels_text(run: Run, path: Path) -> None:
    """One label a line, as PSC writes them. Not collective."""
    # The label −1 picks the last line. Shorter lines are padded with NUL, which is then dropped.
    lines = np.array([b"%d\n" % label for label in (*range(run.output.shape("centers")[0]), -1)])
    with write_atomically(path) as file:
        for labels in _labels(run):
            file.write(lines.take(labels).tobytes().translate(None, b"\0"))


def _check_request(path: Path, by_cluster: bool, centers: bool) -> None:
    if path.suffix.lower() not in BARE + WITH_COLUMNS:
        raise StreamkmError(
            f"Cannot tell the format of {path}. End its name in .txt, .npy, .csv or .parquet."
        )
    if by_cluster and centers:
        raise StreamkmError("--by-cluster orders rows, and --centers writes none. Choose one.")
    if by_cluster and path.suffix.lower() in BARE:
        raise StreamkmError(
            f"{path} would hold bare labels, which only their order ties to the rows. "
            "With --by-cluster, write .csv or .parquet."
        )


def _labels(run: Run) -> Iterator[Array]:
    for start in range(0, run.count, LABELS_AT_ONCE):
        raise_if_signalled()
        yield run.output.read("labels", start, start + LABELS_AT_ONCE)


def _write_labels_npy(run: Run, path: Path) -> None:
    header = {"descr": "<i4", "fortran_order": False, "shape": (run.count,)}
    with write_atomically(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for labels in _labels(run):
            file.write(labels.astype("<i4").data)


def _write_records(run: Run, path: Path, by_cluster: bool, runtime: Runtime) -> None:
    from streamkm.storage.records import write_csv, write_parquet

    dtype, workers = _records(run, 0, 1).dtype, runtime.workers
    size = runtime.memory // (2 * BATCHES_PER_THREAD * workers.threads)
    length = max(int(np.clip(size, *BATCH_BYTES)) // dtype.itemsize, 1)

    def read() -> Iterator[Array]:
        for start in range(0, run.count, length):
            runtime.comm.check()
            yield _records(run, start, min(start + length, run.count))

    def counted(batches: Iterator[Array]) -> Iterator[Array]:
        for records in batches:
            yield records
            runtime.progress.advance(len(records))

    folder = runtime.scratch or path.parent
    sorter = Sorter(
        dtype, _cluster_order, 2 * length, runtime.memory // 3, folder, runtime.comm.check
    )
    batches = counted(sorter.sort(read, run.count) if by_cluster else read())
    runtime.progress.begin("exporting", -(-run.count // runtime.comm.size))
    with write_atomically(path) as file:
        if path.suffix.lower() == ".parquet":
            write_parquet(file, dtype, batches, workers, group_rows=4 * length)
        elif guarded := write_csv(file, dtype, batches, workers):
            runtime.progress.say(
                f"An apostrophe keeps {guarded:,} of the ids from becoming formulas in a "
                "spreadsheet. A .parquet file has them unchanged."
            )


def _records(run: Run, start: int, stop: int) -> Array:
    """The export's columns, as fields."""
    read = partial(run.output.read, start=start, stop=stop)
    columns = {"id": read("ids")} if "ids" in run.output.names else {"row": np.arange(start, stop)}
    columns |= {"label": read("labels"), "distance": read("distances")}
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


def _write_centers(run: Run, path: Path, runtime: Runtime) -> None:
    centers = run.normalization.undo(run.centers)
    if run.normalization.unit_length:
        runtime.progress.say(
            "The rows were scaled to unit length, which cannot be undone, "
            "so these centers are not in the input's units."
        )
    with write_atomically(path) as file:
        match path.suffix.lower():
            case ".npy":
                np.save(file, centers)
            case ".txt":
                _write_numbers(file, centers, " ", runtime)
            case ".csv":
                from streamkm.storage.records import guard_names

                header = io.StringIO()  # In quotes, a name that is a number is still a name.
                quoting = csv.writer(header, quoting=csv.QUOTE_ALL, lineterminator="\n")
                quoting.writerow(guard_names(_column_names(run)))
                file.write(header.getvalue().encode())
                _write_numbers(file, centers, ",", runtime)
            case _:
                from streamkm.storage.records import write_parquet

                dtype = np.dtype([(name, np.float64) for name in _column_names(run)])
                records = np.ascontiguousarray(centers).view(dtype)[:, 0]
                write_parquet(file, dtype, [records], runtime.workers, len(records))


def _write_numbers(file: BinaryIO, rows: Array, separator: str, runtime: Runtime) -> None:
    """Whole numbers keep their ".0", or a first center of 2 2 would read as a count of rows."""
    for row in rows:
        runtime.comm.check()
        file.write(separator.join(map(repr, row.tolist())).encode() + b"\n")


def _column_names(run: Run) -> list[str]:
    """The input's, made distinct, with x0, x1 and so on where it has none."""
    names: dict[str, None] = {}
    for at, name in enumerate(
        run.output.attributes.get("column_names") or [""] * run.centers.shape[1]
    ):
        name = name or f"x{at}"
        while name in names:
            name += f"_{at}"
        names[name] = None
    return list(names)
