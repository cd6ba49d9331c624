"""One of our stores, or an array of one of our runs, as an input."""

import hashlib
from dataclasses import replace
from typing import Any

from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.container.reader import Container
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.formats.array_group import ArrayGroup
from streamkm.storage.grid import Grid
from streamkm.storage.table import DataStatistics


def open_store(group: ArrayGroup, wanted: str | None, mapped: bool) -> ArrayTable:
    container, wanted = Container(group, mapped), wanted and wanted.strip("/")
    attributes = StoreAttributes.parse(container.attributes)
    if not wanted and container.is_run:
        raise StreamkmError(
            f"{container.path} is a run, not rows. Give the data that was clustered, "
            "or one of the run's arrays, as in `--dataset centers`."
        )
    stored = container.array(wanted or "rows")
    table = ArrayTable(
        stored,
        str(container.path),
        lambda: {"checksums": hashlib.sha256(stored.checksums.tobytes()).hexdigest()},
        {"format": f"streamkm {'run' if container.is_run else 'store'}, {group.format}"},
        files=lambda: [file for name in container.names for file in group.files(name)],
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


def _survey(recorded: dict[str, Any]) -> DataStatistics:
    mean, deviation = (recorded[name] and tuple(recorded[name]) for name in ("mean", "deviation"))
    return replace(DataStatistics(**recorded), mean=mean, deviation=deviation)
