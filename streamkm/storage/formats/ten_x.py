"""10x Genomics' folders: a Matrix Market file with a column for each cell, and two of names."""

import gzip
import re
from pathlib import Path

import numpy as np

from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.arrays.stored_array import MemoryArray
from streamkm.storage.arrays.text_ids import as_ids

CELLS, GENES = ("barcodes",), ("features", "genes")


def beside(matrix: Path, kinds: tuple[str, ...]) -> Path | None:
    """The file of names that goes with a matrix."""
    found = re.fullmatch(r"(.*)matrix\.mtx(\.gz)?", matrix.name)
    names = [f"{found[1]}{kind}.tsv{end}" for kind in kinds for end in ("", ".gz")] if found else []
    return next(filter(Path.is_file, map(matrix.with_name, names)), None)


def add_names(table: ArrayTable, matrix: Path) -> None:
    if (cells := _names(beside(matrix, CELLS), table.shape[0])) and (
        ids := as_ids(MemoryArray(np.array(cells)))
    ):
        table.name_rows(ids)
    table.column_names = _names(beside(matrix, GENES), table.shape[1])


def _names(path: Path | None, count: int) -> list[str] | None:
    """A gene's symbol is in the second column."""
    if path is None:
        return None
    with library_errors(path):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines = content.decode("utf-8-sig").splitlines()
    names = [line.split("\t")[:2][-1] for line in lines if line]
    if len(names) != count:
        raise StreamkmError(f"{path} has {len(names):,} names, and its matrix needs {count:,}.")
    return names
