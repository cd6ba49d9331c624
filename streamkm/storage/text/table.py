"""A file of text as a table: its rows are counted piece by piece, and parsed when read."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import MAX_COLUMNS, Array
from streamkm.base.errors import StreamkmError
from streamkm.base.reading import Reading, pick_columns
from streamkm.base.runtime import Runtime
from streamkm.base.sizes import KIB, MIB
from streamkm.base.table import Table
from streamkm.storage.text.columns import settle_id_width
from streamkm.storage.text.dialect import Dialect
from streamkm.storage.text.faults import Fault, NoRows
from streamkm.storage.text.libsvm import parse_entries
from streamkm.storage.text.lines import Lines
from streamkm.storage.text.pieces import TextFile
from streamkm.storage.text.preamble import Preamble
from streamkm.storage.text.rows import find_rows, parse_ids, parse_rows, split_rows
from streamkm.storage.text.sniffing import Findings, sniff
from streamkm.storage.text.source import Source, prepare

PIECE_BYTES = (32 * KIB, 1 * MIB)  # The least and the most; larger ones fall out of the cache.
_SWELLING = 64  # Memory while parsing, per byte of the densest text.


@dataclass(frozen=True)
class Piece:
    """What counting learned of an extent of the file."""

    extent: range
    rows: int
    other_lines: int
    id_width: int = 0
    indices: range = range(0)  # From the least to the greatest in libsvm's rows.


def open_text(source: Path, reading: Reading, runtime: Runtime, spool: Callable[[], Path]) -> Table:
    """Collective. `spool` gives a folder for a plain copy, should the input need one."""
    plain = prepare(source, reading.encoding, runtime, spool)
    file = TextFile(plain)
    findings, start, count_line = runtime.comm.once(lambda: _read_head(file, reading))
    least, most = PIECE_BYTES
    # Ranks may have unlike numbers of threads, but must cut alike.
    threads = max(runtime.comm.allgather(runtime.workers.threads))
    size = min(max(runtime.memory // threads // _SWELLING, least), most)
    pieces = _count_all(file, findings.dialect, range(start, file.size, size), runtime)
    facts = findings.facts | plain.facts
    if count_line:
        stated, found = findings.preamble.stated_rows, sum(piece.rows for piece in pieces)
        if stated == found:
            facts["count line"] = f"{stated} rows, as found"
        else:
            pieces.insert(0, _count_line_as_row(file, findings.dialect, count_line, stated, found))
    return TextTable(file, plain, reading, findings, pieces, facts, dense_bytes=8 * size)


def _read_head(file: TextFile, reading: Reading) -> tuple[Findings, int, range | None]:
    """The findings, the offset of the first row, and the extent of what may be a count line."""
    extent = file.head(reading.skip_lines or 0)
    with file.lines(extent) as head:
        try:
            findings = sniff(head, reading)
        except NoRows:
            if (extent.stop or file.size) < file.size:
                raise
            return Findings(Dialect(), Preamble(0), {}), file.size, None
    offsets, line = extent.start + head.starts, findings.preamble.count_line
    count_line = None if line is None else range(offsets[line], offsets[line + 1])
    return findings, int(offsets[findings.preamble.first_row]), count_line


def _count_all(file: TextFile, dialect: Dialect, offsets: range, runtime: Runtime) -> list[Piece]:
    def count(offset: int) -> Piece:
        piece = _count(file, dialect, file.aligned(offset, offset + offsets.step, offsets.start))
        runtime.progress.advance(min(offsets.step, file.size - offset))
        return piece

    share = runtime.comm.share(len(offsets))
    own = offsets[share.start : share.stop]
    runtime.progress.begin("Counting rows", max(min(own.stop, file.size) - own.start, 0), "bytes")
    counted = runtime.comm.allgather(runtime.workers.map(count, own))
    return [piece for pieces in counted for piece in pieces]


def _count(file: TextFile, dialect: Dialect, extent: range) -> Piece:
    with file.lines(extent) as lines:
        found = find_rows(lines, dialect)
        id_width, indices = 0, range(0)
        if dialect.sparse and len(stated := parse_entries(lines.select(found)).indices):
            indices = range(stated.min(), stated.max() + 1)
        elif dialect.id_column is not None and len(found):
            cells = split_rows(lines.select(found), dialect)
            id_width = int(cells.spans[dialect.id_column :: dialect.width].lengths.max(initial=1))
    return Piece(extent, len(found), len(lines) - len(found), id_width, indices)


def _count_line_as_row(
    file: TextFile, dialect: Dialect, extent: range, stated: int, found: int
) -> Piece:
    """A line "n d" that does not match the file is a row, if it can be one."""
    with file.lines(extent) as line:
        if dialect.columns != (0, 1) or dialect.width != 2:
            problem = f"this states {stated} rows, but {found} follow. If they are all there, "
            raise Fault(problem + "pass over it with --skip-lines.", 0)
        split_rows(line, dialect)
    return _count(file, dialect, extent)


class TextTable(Table):
    dtype = np.dtype(np.float64)
    text = decoded = True

    def __init__(
        self,
        file: TextFile,
        source: Source,
        reading: Reading,
        findings: Findings,
        pieces: list[Piece],
        facts: dict[str, str],
        dense_bytes: int,
    ) -> None:
        self.name, self.facts = file.name, facts
        self._file, self._dialect = file, findings.dialect
        self._identity = source.identity | {"reading": reading.given()}
        self._pieces = [piece for piece in pieces if piece.rows]
        self._edges = np.cumsum([0, *(piece.rows for piece in self._pieces)])
        self._last_read = threading.local()
        if passed := sum(piece.other_lines for piece in pieces):
            facts["comments and empty lines among the rows"] = str(passed)
        self.cuts = self._edges[:-1].tolist()
        self.id_width = settle_id_width(
            max((piece.id_width for piece in pieces), default=0), reading, facts
        )
        self._columns = list(self._dialect.columns)
        if names := findings.preamble.names:
            self.column_names = [names[at] for at in self._columns]
        if self._dialect.sparse:
            self._settle_indices(reading, dense_bytes)
        if (width := len(self._columns)) > MAX_COLUMNS:
            raise StreamkmError(f"{self.name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
        self.shape = (int(self._edges[-1]), width)

    def _settle_indices(self, reading: Reading, dense_bytes: int) -> None:
        """libsvm counts from 1, unless a 0 shows otherwise."""
        seen = [piece.indices for piece in self._pieces if piece.indices] or [range(1, 2)]
        self._indices = range(min(1, *(s.start for s in seen)), max(s.stop for s in seen))
        width = len(self._indices)
        self._columns = pick_columns("1-" if reading.columns is None else reading.columns, width)
        # A short piece can be huge when dense, so it is read in parts.
        step = max(dense_bytes // (8 * width), 1)
        ends = self._edges[1:].tolist()
        self.cuts = [
            cut for pair in zip(self.cuts, ends, strict=True) for cut in range(*pair, step)
        ]

    def identity(self) -> dict[str, Any]:
        return self._identity

    def read(self, start: int, stop: int) -> Array:
        values, ids = [np.empty((0, self.shape[1]))], [np.empty(0, f"S{self.id_width}")]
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
        self._last_read.ids = {(start, stop): np.concatenate(ids)}
        return values[1] if len(values) == 2 else np.concatenate(values)

    def read_ids(self, start: int, stop: int) -> Array:
        if not self.id_width:
            return super().read_ids(start, stop)
        if (start, stop) not in getattr(self._last_read, "ids", ()):
            self.read(start, stop)
        return self._last_read.ids[start, stop]

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Piece, slice]]:
        """The pieces that hold these rows, and which of their own rows those are."""
        first = int(np.searchsorted(self._edges, start, "right")) - 1
        for index in range(first, np.searchsorted(self._edges, stop) if start < stop else 0):
            edge = self._edges[index]
            yield self._pieces[index], slice(max(start - edge, 0), stop - edge)

    @contextmanager
    def _rows(self, piece: Piece, wanted: slice) -> Iterator[Lines]:
        with self._file.lines(piece.extent) as lines:
            found = find_rows(lines, self._dialect)
            if len(found) != piece.rows or len(lines.data) < len(piece.extent):
                raise Fault("the file has changed since its rows were counted.")
            yield lines.select(found[wanted])
