"""A shard that another rank has opened and described. This rank opens it only to read its rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamkm.core.arrays import Array
from streamkm.storage.table import Table

if TYPE_CHECKING:
    from streamkm.runtime.context import Runtime
    from streamkm.storage.columns.records import Records

_DESCRIBED = (
    *("name", "shape", "dtype", "segment_starts", "decoded", "is_slow", "read_bytes", "id_width"),
    *(
        "column_names",
        "has_header",
        "grid",
        "facts",
        "is_flat",
        "id_type",
        "is_sparse",
        "row_entries",
    ),
)


def description(table: Table) -> dict[str, Any]:
    found = {name: getattr(table, name) for name in _DESCRIBED}
    return found | {"_identity": table.identity(), "_files": table.files()}


class DeferredTable(Table):
    _identity: dict[str, Any]
    _files: list[Path]

    def __init__(self, described: dict[str, Any], open_table: Callable[[], Table]) -> None:
        vars(self).update(described)
        self._open = open_table

    @cached_property
    def _table(self) -> Table:
        return self._open()

    def read(self, start: int, stop: int) -> Array:
        return self._table.read(start, stop)

    def head(self, count: int) -> Array:
        return self._table.head(count)

    def take(self, indices: Array) -> Array:
        return self._table.take(indices)

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        return self._table.read_ids(start, stop)

    def records(self, runtime: "Runtime", others_only: bool) -> "Records | None":
        return self._table.records(runtime, others_only)

    def identity(self) -> dict[str, Any]:
        return self._identity

    def files(self) -> list[Path]:
        return self._files

    def content(self, share: float) -> Any:
        return self._table.content(share)
