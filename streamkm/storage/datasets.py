"""The table in a Zarr folder or an HDF5 file: one of our stores, or anybody's array."""

import hashlib
from dataclasses import replace
from typing import Any

from streamkm.base.errors import StreamkmError
from streamkm.base.table import Survey
from streamkm.storage.binary import BinaryTable, check_matrix
from streamkm.storage.containers import Container
from streamkm.storage.groups import Group, choose_member
from streamkm.storage.manifest import MANIFEST
from streamkm.storage.schema import StoreAttributes
from streamkm.storage.stamps import stamp_files


def open_dataset(group: Group, wanted: str | None, mapped: bool) -> BinaryTable:
    if MANIFEST in group.attributes:
        return _open_ours(Container(group, mapped), wanted and wanted.strip("/"), group)
    name, member = choose_member(group, wanted)
    title = f"{name} in {group.path}" if name else str(group.path)
    check_matrix(title, member.shape, member.dtype)
    dataset = {"dataset": name} if name else {}
    return BinaryTable(
        group.open(name, mapped),
        title,
        lambda: dataset | stamp_files(group.files(name)),
        {"format": group.format, **dataset},
        member.attributes,
        lambda: group.files(name),
    )


def _open_ours(container: Container, wanted: str | None, group: Group) -> BinaryTable:
    attributes = StoreAttributes.parse(container.attributes)
    if not wanted and container.is_run:
        raise StreamkmError(
            f"{container.path} is a run, not rows. Give the data that was clustered, "
            "or one of the run's arrays, as in `--dataset centers`."
        )
    stored = container.array(wanted or "rows")
    table = BinaryTable(
        stored,
        str(container.path),
        lambda: {"checksums": hashlib.sha256(stored.checksums.tobytes()).hexdigest()},
        {"format": f"streamkm {'run' if container.is_run else 'store'}, {group.format}"},
        files=lambda: [file for name in container.names for file in group.files(name)],
    )
    if wanted in (None, "", "rows"):
        # Without a checksum they cannot be trusted, and a pass finds them again.
        if attributes.survey and "survey" in container.checked_attributes:
            table.survey = _survey(attributes.survey)
        table.column_names = attributes.column_names
        if "ids" in container.names:
            table.name_rows(container.array("ids"))
    return table


def _survey(recorded: dict[str, Any]) -> Survey:
    mean, deviation = (recorded[name] and tuple(recorded[name]) for name in ("mean", "deviation"))
    return replace(Survey(**recorded), mean=mean, deviation=deviation)
