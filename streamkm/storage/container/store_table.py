"""One of our stores, or an array of one of our runs, as an input."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.sparse_table import Compressed, SparseTable
from streamkm.storage.container.reader import Container
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.formats.array_group import ArrayGroup
from streamkm.storage.grid import Grid
from streamkm.storage.table import DataStatistics

SPARSE_ARRAYS = ("data", "indices", "indptr")


def open_store(group: ArrayGroup, wanted: str | None, mapped: bool) -> ArrayTable:
    container, wanted = Container(group, mapped), wanted and wanted.strip("/")
    attributes = StoreAttributes.parse(container.attributes)
    if not wanted and container.is_run:
        raise StreamkmError(
            f"{container.path} is a run, not rows. Give the data that was clustered, "
            "or one of the run's arrays, as in `--dataset centers`."
        )
    is_sparse = attributes.columns and wanted in (None, "", "rows")
    arrays = [*map(container.array, SPARSE_ARRAYS if is_sparse else [wanted or "rows"])]

    def fingerprint() -> dict[str, Any]:
        checksums = b"".join(array.checksums.tobytes() for array in arrays)
        return {"checksums": hashlib.sha256(checksums).hexdigest()}

    def files() -> list[Path]:
        return [file for name in container.names for file in group.files(name)]

    name, kind = str(container.path), "run" if container.is_run else "store"
    facts = {"format": f"streamkm {kind}, {group.format}"}
    table = (
        SparseTable(
            Compressed._make([*arrays, attributes.columns]), name, fingerprint, facts, files
        )
        if is_sparse
        else ArrayTable(arrays[0], name, fingerprint, facts, files=files)
    )
    if wanted in (None, "", "rows"):
        # Without a checksum they cannot be trusted, and a pass finds them again.
        if attributes.survey and "survey" in container.checked_attributes:
            table.statistics = _survey(attributes.survey)
        table.column_names, table.first_index = attributes.column_names, attributes.first_index
        table.grid = Grid(**attributes.grid) if attributes.grid else None
        if "ids" in container.names:
            table.name_rows(container.array("ids"))
            table.id_type = attributes.id_type
    return table


def shape_of(store: Any) -> tuple[int, ...]:
    """Of the rows in a `Container`, or in what stands for one."""
    columns = store.attributes.get("columns")
    return (store.shape("indptr")[0] - 1, columns) if columns else store.shape("rows")


def _survey(recorded: dict[str, Any]) -> DataStatistics:
    mean, deviation = (recorded[name] and tuple(recorded[name]) for name in ("mean", "deviation"))
    return replace(DataStatistics(**recorded), mean=mean, deviation=deviation)
