"""A shard that another rank has opened and described. This rank opens it only to read its rows."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from streamkm.storage.table import Table
from streamkm.storage.table_views import TableView


def description(table: Table) -> dict[str, Any]:
    found = {"segment_starts": table.segment_starts, "is_flat": table.is_flat}
    return table.traits() | found | {"_identity": table.identity(), "_files": table.files()}


class DeferredTable(TableView):
    _identity: dict[str, Any]
    _files: list[Path]

    def __init__(self, described: dict[str, Any], open_table: Callable[[], Table]) -> None:
        vars(self).update(described)
        self._open = open_table

    @cached_property
    def _table(self) -> Table:  # type: ignore[override]
        return self._open()

    def identity(self) -> dict[str, Any]:
        return self._identity

    def files(self) -> list[Path]:
        return self._files
