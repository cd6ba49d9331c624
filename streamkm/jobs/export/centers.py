"""The centers, in any of the four formats."""

import csv
import io
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.runtime import Runtime
from streamkm.jobs.run import Run
from streamkm.storage.durable import write_atomically


def write_centers(run: Run, path: Path, runtime: Runtime) -> None:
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
