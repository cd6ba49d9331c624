"""The interface between the typed formats and `ArrowTable`. Columns go by their positions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from streamkm.core.errors import StreamkmError, file_errors


class BatchReader(NamedTuple):
    """Some columns of a source, for any thread to read."""

    read: Callable[[int, int], Iterator[pa.RecordBatch]]
    segment_starts: Sequence[int] = ()
    read_bytes: int = 0


class BatchSource(ABC):
    name: str
    facts: Mapping[str, str]  # With the "format".
    rows: int
    decoded = resident = False  # As in `Table`.
    files: Sequence[Path] = ()
    identity: dict[str, Any] | None = None  # None if only the values can tell.

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def reader(self, columns: Sequence[int], row_bytes: int) -> BatchReader: ...

    def scan(self, columns: Sequence[int], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """All rows, at the least cost for those who stop early."""
        read = self.reader(columns, 1).read
        for start in range(0, self.rows, batch_rows):
            yield from read(start, min(start + batch_rows, self.rows))

    def may_have_nulls(self, columns: Sequence[int]) -> bool:
        return True


class SlicedSource(BatchSource):
    """A table in memory, of which `slice_of(columns, start, stop)` gives any part cheaply."""

    resident = True

    def __init__(
        self,
        name: str,
        schema: pa.Schema,
        rows: int,
        slice_of: Callable[[list[int], int, int], pa.Table],
    ) -> None:
        self.name, self._schema, self.rows, self._slice_of = name, schema, rows, slice_of
        self.facts = {"format": "table in memory"}

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def reader(self, columns: Sequence[int], row_bytes: int) -> BatchReader:
        return BatchReader(lambda *rows: iter(self._slice_of([*columns], *rows).to_batches()))


def in_memory(name: str, table: pa.Table) -> SlicedSource:
    return SlicedSource(name, table.schema, len(table), lambda at, a, b: table.select(at)[a:b])


@contextmanager
def arrow_errors(name: Path | str, form: str) -> Iterator[None]:
    with file_errors(name, "read"):
        try:
            yield
        except pa.ArrowException as error:
            cause = str(error).splitlines()[0].rstrip(".")[:300]
            raise StreamkmError(f"Cannot read {name} as {form}: {cause}.") from error
