"""The centers, in any of the four formats."""

import csv
import io
from pathlib import Path
from typing import BinaryIO

from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.output.plain_file import writing
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.names import distinct


def write_centers(run: Run, path: Path, runtime: Runtime) -> None:
    centers = run.normalization.undo(run.centers)
    if run.normalization.unit_length:
        runtime.progress.say(
            "The rows were scaled to unit length, which cannot be undone, "
            "so only the directions of these centers are in the input's units."
        )
    with writing(path) as file:
        match path.suffix.lower():
            case ".npy":
                write_array_header_1_0(file, header_data_from_array_1_0(centers))
                file.write(centers.data)  # `np.save` would seek, which a pipe cannot.
            case ".txt":
                _write_numbers(file, centers, " ", runtime)
            case ".csv":
                from streamkm.api.export.csv_parquet_writers import guard_names

                header = io.StringIO()  # In quotes, a name that is a number is still a name.
                quoting = csv.writer(header, quoting=csv.QUOTE_ALL, lineterminator="\n")
                quoting.writerow(guard_names(_column_names(run)))
                file.write(header.getvalue().encode())
                _write_numbers(file, centers, ",", runtime)
            case _:
                import pyarrow as pa

                from streamkm.api.export.csv_parquet_writers import write_parquet
                from streamkm.storage.columns.arrow_values import as_arrow

                table = pa.table([*map(as_arrow, centers.T)], _column_names(run))
                write_parquet(file, table.schema, [table])


def _write_numbers(file: BinaryIO, rows: Array, separator: str, runtime: Runtime) -> None:
    """Whole numbers keep their ".0", or a first center of 2 2 would read as a count of rows."""
    for row in rows:
        runtime.comm.check()
        file.write(separator.join(map(repr, row.tolist())).encode() + b"\n")


def _column_names(run: Run) -> list[str]:
    return distinct(run.attributes.column_names or [""] * run.centers.shape[1])
