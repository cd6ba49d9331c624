"""The choice of what to write, and the files of bare labels."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.export.center_files import write_centers
from streamkm.api.export.grid_files import is_exported, write_grid
from streamkm.api.export.label_records import write_records
from streamkm.api.run import Run, load
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.options import sort_options
from streamkm.core.settings import Resources
from streamkm.output.plain_file import prepare_output, writing
from streamkm.runtime.context import start_runtime
from streamkm.runtime.progress import Progress
from streamkm.runtime.signals import raise_if_signalled

BARE, WITH_COLUMNS = (".txt", ".npy"), (".csv", ".parquet")
SHAPED = (".nc", ".zarr", ".tif", ".tiff")
LABELS_AT_ONCE = 1 << 18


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
    cluster, then distance, then row. A .nc, .zarr or .tif holds the labels of a raster in its own
    shape. The other options are the flags of `streamkm export`.
    """
    (resources,) = sort_options(options, Resources)
    run, path = load(run), Path(output)
    kind = path.suffix.lower()
    _check_request(path, by_cluster, centers)

    def write() -> None:
        prepare_output(
            path, run.files(), force, is_own_folder=kind == ".zarr" and is_exported(path)
        )
        if kind in SHAPED:
            write_grid(run, path)
        elif centers:
            write_centers(run, path, runtime)
        elif kind in WITH_COLUMNS:
            write_records(run, path, by_cluster, runtime)
        elif kind == ".npy":
            _write_labels_npy(run, path)
        else:
            write_labels_text(run, path)

    with start_runtime(resources, comm, progress) as runtime:
        runtime.comm.on_root(write)
    return path


def write_labels_text(run: Run, path: Path) -> None:
    """One label a line, as PSC writes them. Not collective."""
    # The label −1 picks the last line. Shorter lines are padded with NUL, which is then dropped.
    lines = np.array([b"%d\n" % label for label in (*range(run.output.shape("centers")[0]), -1)])
    with writing(path) as file:
        for labels in _labels(run):
            file.write(lines.take(labels).tobytes().translate(None, b"\0"))


def _check_request(path: Path, by_cluster: bool, centers: bool) -> None:
    if path.suffix.lower() not in BARE + WITH_COLUMNS + SHAPED:
        raise StreamkmError(
            f"Cannot tell the format of {path}. End its name in .txt, .npy, .csv or .parquet; "
            "or, for labels in a raster's shape, in .nc, .zarr or .tif."
        )
    if centers and path.suffix.lower() in SHAPED:
        raise StreamkmError("With --centers, write .txt, .npy, .csv or .parquet.")
    if by_cluster and centers:
        raise StreamkmError("--by-cluster orders rows, and --centers writes none. Choose one.")
    if by_cluster and path.suffix.lower() not in WITH_COLUMNS:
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
    with writing(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for labels in _labels(run):
            file.write(labels.astype("<i4").data)
