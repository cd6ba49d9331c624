"""A file of text as a table: its rows are counted segment by segment, and parsed when read."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.read_options import ReadOptions
from streamkm.core.sparse_rows import Rows, joined, take_columns
from streamkm.runtime.context import Runtime
from streamkm.runtime.memory_plan import PER_TEXT_BYTE
from streamkm.storage.arrays.fingerprints import fingerprint_bytes
from streamkm.storage.columns.arrow_values import fixed_width
from streamkm.storage.columns.records import Records
from streamkm.storage.columns.roles import PASSED_OVER, checked_id_width, interned
from streamkm.storage.formats.text.libsvm import parse_entries
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.parse_errors import ParseError
from streamkm.storage.formats.text.parser import find_rows, parse_rows, parse_text, split_rows
from streamkm.storage.formats.text.plain_text import Utf8File
from streamkm.storage.formats.text.row_count import Segment, count_rows
from streamkm.storage.formats.text.sniffing import SniffResult
from streamkm.storage.formats.text.text_file import TextFile
from streamkm.storage.formats.text.typed_cells import TypedCells
from streamkm.storage.table import Table

ENTRY_BYTES = 12  # A guess, for libsvm.
# A thread asks for the ids of the rows that it has just parsed. One place serves all shards.
_last_read = threading.local()


def open_text(source: Utf8File, options: ReadOptions, runtime: Runtime) -> Table:
    """Collective."""
    options.refuse_features(source.name)
    file = runtime.comm.on_root(lambda: TextFile(source))
    return TextTable(file, options, *count_rows(file, options, runtime))


def share_indices(shards: Sequence[Table], options: ReadOptions) -> None:
    """A libsvm shard may lack the first or the last index that the others have."""
    sparse = [t for t in shards if isinstance(t, TextTable) and t.first_index is not None]
    seen = [index for shard in sparse for index in shard.seen]
    extremes = [min(seen), max(seen)] if seen else []
    for shard in sparse:
        shard.settle_indices(options, extremes)


class TextTable(Table):
    dtype = np.dtype(np.float64)
    is_slow = decoded = True

    def __init__(
        self, file: TextFile, options: ReadOptions, sniffed: SniffResult, segments: list[Segment]
    ) -> None:
        self.facts = facts = sniffed.facts | file.source.facts
        self.name, self._file, self._dialect = file.name, file, interned(sniffed.dialect)
        self._identity = file.source.identity | {"reading": options.given()}
        if empty := sum(segment.empty for segment in segments):  # Version 0.1.0 left these out.
            self._identity["empty rows"] = empty
        self._token = object()
        self._segments = [segment for segment in segments if segment.rows]
        self._edges = np.cumsum([0, *(segment.rows for segment in self._segments)])
        if passed := sum(segment.other_lines for segment in segments):
            facts[PASSED_OVER] = f"{passed} empty or comment lines among the rows"
        self.segment_starts = self._edges[:-1].tolist()
        longest_id = max((segment.id_width for segment in segments), default=0)
        self.id_width = checked_id_width(longest_id, options, facts)
        self._columns = self._dialect.columns
        self.read_bytes = PER_TEXT_BYTE * max(
            (len(segment.byte_range) for segment in segments), default=0
        )
        self._all_names = names = sniffed.preamble.names
        if names:
            self.column_names = interned(tuple(names[at] for at in self._columns))
        self.shape = (int(self._edges[-1]), len(self._columns))
        self.has_header, self.is_sparse = bool(names), self._dialect.sparse
        if self.is_sparse:
            self.row_entries = file.size / max(self.shape[0], 1) / ENTRY_BYTES
            self.seen = [index for segment in self._segments for index in segment.indices]
            self.settle_indices(ReadOptions(), self.seen)  # Until `share_indices` sees all shards.

    def settle_indices(self, options: ReadOptions, seen: Sequence[int]) -> None:
        """libsvm counts from 1, unless a 0 shows otherwise. Rows to predict count as the run's."""
        first, stop = min([1, *seen]), max(seen, default=1) + 1
        if (fitted := options.fallback("first_index")) is not None and fitted <= first:
            first, stop = fitted, max(stop, fitted + options.fallback("width"))
        self.first_index, self._indices = first, range(first, stop)
        self._picked = options.narrowed_to(len(self._indices), None)
        self.shape = (self.shape[0], len(self._indices if self._picked is None else self._picked))

    def identity(self) -> dict[str, Any]:
        return self._identity

    def files(self) -> list[Path]:
        return [*self._file.source.originals]

    def content(self, share: float) -> int:
        return fingerprint_bytes(self.files(), share)

    def read(self, start: int, stop: int) -> Rows:
        values, ids = [], []
        for segment, wanted in self._parts(start, stop):
            with self._rows(segment, wanted) as rows:
                if self.is_sparse:
                    found = parse_entries(rows).as_rows(len(rows), self._indices)
                    values.append(take_columns(found, self._picked) if self._picked else found)
                    continue
                cells = split_rows(rows, self._dialect)
                values.append(parse_rows(rows, cells, self._dialect))
                if self.id_width:
                    ids.append(parse_text(rows, cells, self._dialect, self._dialect.id_column))
        _last_read.ids = {(self._token, start, stop): ids}
        return joined(values or [np.empty((0, self.shape[1]))])

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        parsed = getattr(_last_read, "ids", {}).get((self._token, start, stop))
        for strings in parsed or self._parse_ids(start, stop):
            yield from fixed_width(strings)

    def records(self, runtime: Runtime, others_only: bool) -> Records | None:
        def lines(start: int, stop: int) -> AbstractContextManager[Lines]:
            return self._rows(*next(self._parts(start, stop)))

        if self._dialect.sparse:
            return None
        given = lines, self._edges.tolist(), self._dialect, self._all_names
        return TypedCells(*given, others_only).records(runtime.pool)

    def _parse_ids(self, start: int, stop: int) -> Iterator[Any]:
        for segment, wanted in self._parts(start, stop):
            with self._rows(segment, wanted) as rows:
                cells = split_rows(rows, self._dialect)
                yield parse_text(rows, cells, self._dialect, self._dialect.id_column)

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Segment, slice]]:
        """The segments that hold these rows, and which of their own rows those are."""
        first = int(np.searchsorted(self._edges, start, "right")) - 1
        for index in range(first, np.searchsorted(self._edges, stop) if start < stop else 0):
            edge = self._edges[index]
            yield self._segments[index], slice(max(start - edge, 0), stop - edge)

    @contextmanager
    def _rows(self, segment: Segment, wanted: slice) -> Iterator[Lines]:
        with self._file.lines(segment.byte_range) as lines:
            found = find_rows(lines, self._dialect) if segment.other_lines else lines.numbers
            found = found[: segment.rows] if segment.empty_at_end else found
            if len(found) != segment.rows or len(lines.data) < len(segment.byte_range):
                raise ParseError("the file has changed since its rows were counted.")
            yield lines.select(found[wanted])
