"""The centers, in any of the four formats."""

import csv
import io
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0

from streamkm.api.run import Run
from streamkm.api.top_terms import top_terms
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
    texts = []
    if terms := top_terms(run):
        texts = [", ".join(terms.of(cluster)) for cluster in range(len(centers))]
    names = distinct([*_column_names(run), *["top_terms"] * bool(texts)])
    with writing(path) as file:
        match path.suffix.lower():
            case ".npy":
                write_array_header_1_0(file, header_data_from_array_1_0(centers))
                file.write(centers.data)  # `np.save` would seek, which a pipe cannot.
            case ".txt":
                _write_numbers(file, centers, " ", [], runtime)
            case ".csv":
                from streamkm.api.export.csv_parquet_writers import guard_names

                file.write(
                    _quoted(guard_names(names[-1:] + names[:-1] if texts else names)) + b"\n"
                )
                cells = [_quoted([text]) + b"," for text in guard_names(texts)] if texts else []
                _write_numbers(file, centers, ",", cells, runtime)
            case _:
                import pyarrow as pa

                from streamkm.api.export.csv_parquet_writers import write_parquet
                from streamkm.storage.columns.arrow_values import as_arrow

                table = pa.table([*map(as_arrow, centers.T)], names[: centers.shape[1]])
                table = table.add_column(0, names[-1], pa.array(texts)) if texts else table
                write_parquet(file, table.schema, [table])


def _quoted(texts: list[str]) -> bytes:
    """In quotes, a name that is a number is still a name."""
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow(texts)
    return line.getvalue().encode()


def _write_numbers(
    file: BinaryIO, rows: Array, separator: str, firsts: list[bytes], runtime: Runtime
) -> None:
    """Whole numbers keep their ".0", or a first center of 2 2 would read as a count of rows."""
    for row, first in zip_longest(rows, firsts, fillvalue=b""):
        runtime.comm.check()
        file.write(first + separator.join(map(repr, np.asarray(row).tolist())).encode() + b"\n")


def _column_names(run: Run) -> list[str]:
    return distinct(run.attributes.column_names or [""] * run.centers.shape[1])
