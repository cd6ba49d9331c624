"""A file of text as a table: its rows are counted piece by piece, and parsed when read."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.memory_plan import PER_TEXT_BYTE
from streamkm.base.reading import Reading, pick_columns
from streamkm.base.runtime import Runtime
from streamkm.base.table import Table
from streamkm.storage.arrow import fixed_width
from streamkm.storage.columns import PASSED_OVER, settle_id_width
from streamkm.storage.interning import interned
from streamkm.storage.stamps import stamp_bytes
from streamkm.storage.text.census import Census, Piece, take_census
from streamkm.storage.text.faults import Fault
from streamkm.storage.text.libsvm import parse_entries
from streamkm.storage.text.lines import Lines
from streamkm.storage.text.pieces import TextFile
from streamkm.storage.text.rows import find_rows, parse_ids, parse_rows, split_rows
from streamkm.storage.text.source import prepare

# A thread asks for the ids of the rows that it has just parsed. One place serves all shards.
_last_read = threading.local()


def open_text(source: Path, reading: Reading, runtime: Runtime, spool: Callable[[], Path]) -> Table:
    """Collective. `spool` gives a folder for a plain copy, should the input need one."""
    file = TextFile(prepare(source, reading.encoding, runtime, spool))
    return TextTable(file, reading, take_census(file, reading, runtime))


class TextTable(Table):
    dtype = np.dtype(np.float64)
    text = decoded = True

    def __init__(self, file: TextFile, reading: Reading, census: Census) -> None:
        findings, pieces = census.findings, census.pieces
        self.facts = facts = findings.facts | file.source.facts
        self.name, self._file, self._dialect = file.name, file, interned(findings.dialect)
        self._identity = file.source.identity | {"reading": reading.given()}
        if empty := sum(piece.empty for piece in pieces):  # Version 0.1.0 left these out.
            self._identity["empty rows"] = empty
        self._token = object()
        self._pieces = [piece for piece in pieces if piece.rows]
        self._edges = np.cumsum([0, *(piece.rows for piece in self._pieces)])
        if passed := sum(piece.other_lines for piece in pieces):
            facts[PASSED_OVER] = f"{passed} empty or comment lines among the rows"
        self.cuts = self._edges[:-1].tolist()
        longest_id = max((piece.id_width for piece in pieces), default=0)
        self.id_width = settle_id_width(longest_id, reading, facts)
        self._columns = self._dialect.columns
        self.read_bytes = PER_TEXT_BYTE * max((len(piece.extent) for piece in pieces), default=0)
        if names := findings.preamble.names:
            self.column_names = interned(tuple(names[at] for at in self._columns))
        if self._dialect.sparse:
            self._settle_indices(reading, dense_bytes=8 * census.piece_bytes)
        self.shape = (int(self._edges[-1]), len(self._columns))

    def _settle_indices(self, reading: Reading, dense_bytes: int) -> None:
        """libsvm counts from 1, unless a 0 shows otherwise."""
        seen = [piece.indices for piece in self._pieces if piece.indices] or [range(1, 2)]
        self._indices = range(
            min(1, *(each.start for each in seen)), max(each.stop for each in seen)
        )
        width = len(self._indices)
        choice = reading.choice_among(width, None)
        self._columns = interned(tuple(pick_columns("1-" if choice is None else choice, width)))
        # A short piece can be huge when dense, so it is read in parts.
        step = max(dense_bytes // (8 * width), 1)
        self.cuts = [cut for pair in pairwise(self._edges) for cut in range(*pair, step)]

    def identity(self) -> dict[str, Any]:
        return self._identity

    def files(self) -> list[Path]:
        return [*self._file.source.originals]

    def content(self, share: float) -> int:
        return stamp_bytes(self.files(), share)

    def read(self, start: int, stop: int) -> Array:
        values, ids = [np.empty((0, self.shape[1]))], []
        for piece, wanted in self._parts(start, stop):
            with self._rows(piece, wanted) as rows:
                if self._dialect.sparse:
                    dense = parse_entries(rows).dense(len(rows), self._indices)
                    values.append(dense.take(self._columns, axis=1))
                    continue
                cells = split_rows(rows, self._dialect)
                values.append(parse_rows(rows, cells, self._dialect))
                if self.id_width:
                    ids.append(parse_ids(rows, cells, self._dialect))
        _last_read.ids = {(self._token, start, stop): ids}
        return values[1] if len(values) == 2 else np.concatenate(values)

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        parsed = getattr(_last_read, "ids", {}).get((self._token, start, stop))
        for strings in parsed or self._parse_ids(start, stop):
            yield from fixed_width(strings)

    def _parse_ids(self, start: int, stop: int) -> Iterator[Any]:
        for piece, wanted in self._parts(start, stop):
            with self._rows(piece, wanted) as rows:
                yield parse_ids(rows, split_rows(rows, self._dialect), self._dialect)

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Piece, slice]]:
        """The pieces that hold these rows, and which of their own rows those are."""
        first = int(np.searchsorted(self._edges, start, "right")) - 1
        for index in range(first, np.searchsorted(self._edges, stop) if start < stop else 0):
            edge = self._edges[index]
            yield self._pieces[index], slice(max(start - edge, 0), stop - edge)

    @contextmanager
    def _rows(self, piece: Piece, wanted: slice) -> Iterator[Lines]:
        with self._file.lines(piece.extent) as lines:
            found = find_rows(lines, self._dialect) if piece.other_lines else lines.numbers
            found = found[: piece.rows] if piece.empty_at_end else found
            if len(found) != piece.rows or len(lines.data) < len(piece.extent):
                raise Fault("the file has changed since its rows were counted.")
            yield lines.select(found[wanted])
