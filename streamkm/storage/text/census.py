"""The first pass over a file: its dialect, and the rows in each of its pieces."""

from dataclasses import dataclass, replace

import numpy as np

from streamkm.base.reading import Reading
from streamkm.base.runtime import Runtime
from streamkm.storage.text.dialect import Dialect
from streamkm.storage.text.faults import Fault, NoRows
from streamkm.storage.text.libsvm import parse_entries
from streamkm.storage.text.pieces import TextFile
from streamkm.storage.text.preamble import Preamble
from streamkm.storage.text.rows import find_rows, sort_lines, split_rows
from streamkm.storage.text.sniffing import Findings, sniff


@dataclass(frozen=True)
class Piece:
    """What counting learned of an extent of the file."""

    extent: range
    rows: int
    other_lines: int
    empty: int  # Of the rows, how many are separators alone.
    empty_at_end: int
    id_width: int
    indices: range  # From the least to the greatest in libsvm's rows.


@dataclass(frozen=True)
class Census:
    findings: Findings
    pieces: list[Piece]
    piece_bytes: int


def take_census(file: TextFile, reading: Reading, runtime: Runtime) -> Census:
    """Collective."""
    findings, start, count_line = runtime.comm.once(lambda: _read_head(file, reading))
    dialect, size = findings.dialect, runtime.memory.text_bytes
    # Once it has freed a block this large, glibc reuses the memory of smaller ones. Otherwise it
    # maps each piece's arrays afresh, and the page faults take a third of the time.
    np.empty(16 * size, np.uint8)
    pieces = _count_all(file, dialect, range(start, file.size, size), runtime)
    _drop_padding(pieces)
    if count_line:
        stated, found = findings.preamble.stated_rows, sum(piece.rows for piece in pieces)
        if stated == found:
            findings.facts["count line"] = f"{stated} rows, as found"
        else:
            pieces.insert(0, _count_line_as_row(file, dialect, count_line, stated, found))
    return Census(findings, pieces, size)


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
    runtime.progress.begin("counting rows", max(min(own.stop, file.size) - own.start, 0), "bytes")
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
    empty = empty_at_end = 0
    if dialect.keeps_empty_rows:
        filled = np.flatnonzero(sort_lines(lines, dialect.separator)[0][found])
        empty, empty_at_end = len(found) - len(filled), len(found) - 1 - int(filled.max(initial=-1))
    return Piece(
        extent, len(found), len(lines) - len(found), empty, empty_at_end, id_width, indices
    )


def _drop_padding(pieces: list[Piece]) -> None:
    """Spreadsheets write lines of separators below the last row."""
    for at, piece in reversed([*enumerate(pieces)]):
        rows = piece.rows - piece.empty_at_end
        others, empty = piece.other_lines + piece.empty_at_end, piece.empty - piece.empty_at_end
        pieces[at] = replace(piece, rows=rows, other_lines=others, empty=empty)
        if rows:
            break


def _count_line_as_row(
    file: TextFile, dialect: Dialect, extent: range, stated: int, found: int
) -> Piece:
    """A line "n d" that does not match the file is a row, if it can be one."""
    with file.lines(extent):
        if dialect.width != 2 or dialect.worded:
            raise Fault(
                f"this is no row, and as a count line it states {stated} rows, but {found} "
                "follow. Mend it, or pass over it with --skip-lines.",
                line=0,
            )
    return _count(file, dialect, extent)
