"""The choice of what to write, and the files of bare labels."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.export.center_files import write_centers
from streamkm.api.export.grid_files import is_exported, write_grid
from streamkm.api.run import Run, load
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.options import flag, sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import ExportOptions, Resources
from streamkm.output.plain_file import prepare_output, writing
from streamkm.runtime.context import Runtime, start_runtime
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchSpace
from streamkm.runtime.signals import raise_if_signalled
from streamkm.storage.table import Table

BARE, WITH_COLUMNS = (".txt", ".npy"), (".csv", ".parquet")
SHAPED = (".nc", ".zarr", ".tif", ".tiff")
LABELS_AT_ONCE = 1 << 18


def export(
    run: Run | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    data: Any = None,
    force: bool = False,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Path:
    """Write the labels of a run, or its `centers`, to a .txt, .npy, .csv or .parquet file.

    The last two also hold each row's id or number and its distance, or `with_input` all the
    input's columns. `data` gives that input, if it is not where the run has recorded it. A .nc,
    .zarr or .tif holds the labels of a raster in its own shape. The other options are the flags of
    `streamkm export`.
    """
    wanted, read_options, resources = sort_options(options, ExportOptions, ReadOptions, Resources)
    run, path = load(run), Path(output)
    kind = path.suffix.lower()
    _check_request(run, path, wanted, has_input=data is not None or bool(read_options.given()))

    def prepare(inputs: list[Path]) -> None:
        is_own = kind == ".zarr" and is_exported(path)
        if wanted.partition:
            from streamkm.api.export.csv_parquet_writers import holds_only_partitions

            is_own = holds_only_partitions(path)
        prepare_output(path, run.files() + inputs, force, is_own)

    def write(runtime: Runtime, table: Table | None = None) -> None:
        prepare([])
        if wanted.centers:
            write_centers(run, path, runtime)
        elif wanted.partition or kind in WITH_COLUMNS:
            from streamkm.api.export.table_export import write_table  # Late: it needs Arrow.
            from streamkm.storage.columns.records import records_of

            write_table(run, path, wanted, runtime, records_of(table, runtime) if table else None)
        elif kind in SHAPED:
            write_grid(run, path)
        elif kind == ".npy":
            _write_labels_npy(run, path)
        else:
            write_labels_text(run, path)

    with start_runtime(resources, comm, progress) as runtime:
        if not wanted.with_input:
            scratch = ScratchSpace(runtime.memory, runtime.scratch_folder or path.parent)
            runtime.comm.on_root(lambda: write(replace(runtime, scratch=scratch)))
            return path
        from streamkm.api.run_input import RunInput, reading_input, sources_of  # Late: numba.
        from streamkm.jobs.job import start_unsaved_job
        from streamkm.storage.open_input import input_paths

        sources = sources_of(run, data, read_options, original=True)
        runtime.comm.on_root(lambda: prepare(input_paths(sources[0].data)))
    start = partial(start_unsaved_job, resources, path.parent, comm, progress)
    with reading_input(run, sources, start, RunInput.checked) as found:
        found.job.runtime.comm.on_root(lambda: write(found.job.runtime, found.table))
    return path


def write_labels_text(run: Run, path: Path) -> None:
    """One label a line, as PSC writes them. Not collective."""
    # The label −1 picks the last line. Shorter lines are padded with NUL, which is then dropped.
    lines = np.array([b"%d\n" % label for label in (*range(run.output.shape("centers")[0]), -1)])
    with writing(path) as file:
        for labels in _labels(run):
            file.write(lines.take(labels).tobytes().translate(None, b"\0"))


def _check_request(run: Run, path: Path, wanted: ExportOptions, has_input: bool) -> None:
    kind = ".parquet" if wanted.partition else path.suffix.lower()
    unusual = [
        name for name, value in vars(wanted).items() if value != getattr(ExportOptions, name)
    ]
    of_rows = [flag(name) for name in unusual if name not in ("centers", "seed")]
    if kind not in BARE + WITH_COLUMNS + SHAPED:
        raise StreamkmError(
            f"Cannot tell the format of {path}. End its name in .txt, .npy, .csv or .parquet; "
            "or, for labels in a raster's shape, in .nc, .zarr or .tif."
        )
    if wanted.partition and path.suffix.lower() in (*BARE, ".csv", *SHAPED):
        raise StreamkmError(f"--partition writes a folder of Parquet files, and not {path}.")
    if wanted.centers and kind in SHAPED:
        raise StreamkmError("With --centers, write .txt, .npy, .csv or .parquet.")
    if of_rows and wanted.centers:
        raise StreamkmError(f"{of_rows[0]} is for rows, and --centers writes none. Choose one.")
    if of_rows and kind not in WITH_COLUMNS:
        raise StreamkmError(
            f"{path} would hold bare labels, which only their order ties to the rows. "
            f"With {of_rows[0]}, write .csv or .parquet."
        )
    if wanted.per_cluster and wanted.balanced_sample:
        raise StreamkmError("--per-cluster and --balanced-sample both choose rows. Choose one.")
    if has_input and not wanted.with_input:
        raise StreamkmError("--input and the options for reading it need `--with-input`.")
    if run.attributes.threshold is None and {"threshold", "drop_duplicates"} & {*unusual}:
        raise StreamkmError(
            "This run does not say which rows are duplicates. "
            "Export the .zarr or .h5 that `streamkm dedup` makes of it."
        )


def _labels(run: Run) -> Iterator[Array]:
    for start in range(0, run.count, LABELS_AT_ONCE):
        raise_if_signalled()
        yield run.output.read("labels", start, start + LABELS_AT_ONCE)


def _write_labels_npy(run: Run, path: Path) -> None:
    header = {"descr": "<i4", "fortran_order": False, "shape": (run.count,)}
    with writing(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for labels in _labels(run):
            file.write(labels.astype("<i4").data)
