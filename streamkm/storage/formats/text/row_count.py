"""The first pass over a file: its dialect, and the rows in each of its segments."""

import hashlib
from typing import NamedTuple

import numpy as np

from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.storage.formats.text.dialect import Dialect
from streamkm.storage.formats.text.libsvm import parse_entries
from streamkm.storage.formats.text.parse_errors import NoRows, ParseError
from streamkm.storage.formats.text.parser import find_rows, id_lengths, sort_lines
from streamkm.storage.formats.text.preamble import Preamble
from streamkm.storage.formats.text.sniffing import SniffResult, sniff
from streamkm.storage.formats.text.text_file import TextFile


class Segment(NamedTuple):
    """What counting learned of a byte range of the file."""

    start: int
    stop: int
    rows: int
    other_lines: int
    empty: int  # Of the rows, how many are separators alone.
    empty_at_end: int
    id_width: int
    indices: list[int]  # The least and the greatest in libsvm's rows, if there are any.

    @property
    def byte_range(self) -> range:
        return range(self.start, self.stop)


def count_rows(
    file: TextFile, options: ReadOptions, runtime: Runtime
) -> tuple[SniffResult, list[Segment]]:
    """Collective."""
    sniffed, start, count_line = runtime.comm.on_root(lambda: _read_head(file, options))
    dialect, size = sniffed.dialect, runtime.memory.text_bytes
    # Once it has freed a block this large, glibc reuses the memory of smaller ones. Otherwise it
    # maps each segment's arrays afresh, and the page faults take a third of the time.
    np.empty(16 * size, np.uint8)
    segments = _count_all(file, dialect, range(start, file.size, size), runtime)
    _drop_padding(segments)
    if count_line:
        stated, found = sniffed.preamble.stated_rows, sum(segment.rows for segment in segments)
        if stated == found:
            sniffed.facts["count line"] = f"{stated} rows, as found"
        else:
            segments.insert(0, _count_line_as_row(file, dialect, count_line, stated, found))
    return sniffed, segments


def _read_head(file: TextFile, options: ReadOptions) -> tuple[SniffResult, int, range | None]:
    """What was sniffed, the first row's offset, and the bytes of what may be a count line."""
    byte_range = file.head(options.skip_lines or 0)
    with file.lines(byte_range) as head:
        try:
            sniffed = sniff(head, options)
        except NoRows:
            if (byte_range.stop or file.size) < file.size:
                raise
            return SniffResult(Dialect(), Preamble(0), {}), file.size, None
    offsets, line = byte_range.start + head.starts, sniffed.preamble.count_line
    count_line = None if line is None else range(offsets[line], offsets[line + 1])
    return sniffed, int(offsets[sniffed.preamble.first_row]), count_line


def _count_all(file: TextFile, dialect: Dialect, offsets: range, runtime: Runtime) -> list[Segment]:
    key = hashlib.sha256(repr((file.state, dialect, offsets.step)).encode()).hexdigest()[:20]

    def afresh(offset: int) -> Segment:
        found = _count(file, dialect, file.aligned(offset, offset + offsets.step, offsets.start))
        runtime.progress.advance(min(offsets.step, file.size - offset))
        return found

    def count(offset: int) -> Segment:
        return Segment._make(runtime.memo.result(f"{key}@{offset}", lambda: afresh(offset)))

    share = runtime.comm.share(len(offsets))
    own = offsets[share.start : share.stop]
    runtime.progress.begin("counting rows", max(min(own.stop, file.size) - own.start, 0), "bytes")
    counted = runtime.comm.allgather(runtime.pool.map(count, own))
    return [segment for segments in counted for segment in segments]


def _count(file: TextFile, dialect: Dialect, byte_range: range) -> Segment:
    with file.lines(byte_range) as lines:
        found = find_rows(lines, dialect)
        id_width, indices = 0, []
        if dialect.sparse and len(stated := parse_entries(lines.select(found)).indices):
            indices = [int(stated.min()), int(stated.max())]
        elif dialect.id_column is not None and len(found):
            id_width = int(id_lengths(lines.select(found), dialect).max(initial=1))
    empty = empty_at_end = 0
    if dialect.keeps_empty_rows:
        filled = np.flatnonzero(sort_lines(lines, dialect.separator)[0][found])
        empty, empty_at_end = len(found) - len(filled), len(found) - 1 - int(filled.max(initial=-1))
    counts = len(found), len(lines) - len(found), empty, empty_at_end, id_width
    return Segment(int(byte_range.start), int(byte_range.stop), *counts, indices)


def _drop_padding(segments: list[Segment]) -> None:
    """Spreadsheets write lines of separators below the last row."""
    for at, segment in reversed([*enumerate(segments)]):
        rows = segment.rows - segment.empty_at_end
        others = segment.other_lines + segment.empty_at_end
        empty = segment.empty - segment.empty_at_end
        segments[at] = segment._replace(rows=rows, other_lines=others, empty=empty)
        if rows:
            break


def _count_line_as_row(
    file: TextFile, dialect: Dialect, byte_range: range, stated: int, found: int
) -> Segment:
    """A line "n d" that does not match the file is a row, if it can be one."""
    with file.lines(byte_range):
        if dialect.width != 2 or dialect.numbers_after_word:
            raise ParseError(
                f"this is no row, and as a count line it states {stated} rows, but {found} "
                "follow. Mend it, or pass over it with --skip-lines.",
                line=0,
            )
    return _count(file, dialect, byte_range)
