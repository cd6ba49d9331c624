"""A plain file of text, visited by segments: whole lines in a range of bytes."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager

from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.storage.formats.text.dialect import Dialect
from streamkm.storage.formats.text.lines import MAX_LINE, Lines, align, read_lines
from streamkm.storage.formats.text.parse_errors import ParseError
from streamkm.storage.formats.text.parser import find_rows
from streamkm.storage.formats.text.plain_text import Utf8File

HEAD_BYTES = 64 * KIB
_HEAD_ROWS = 50  # The head grows until it has as many, or a few if they are very long.
_HEAD_MOST_LINES = 200_000


class TextFile:
    """Holds nothing open, so any thread may use it."""

    def __init__(self, source: Utf8File) -> None:
        self.source, self.name, self._path = source, source.name, source.path
        with file_errors(self.name, "read"), self._path.open("rb") as file:
            self.start = len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0
            self.size, stat = file.seek(0, 2), os.fstat(file.fileno())
        self.state = str(self._path), self.size, stat.st_mtime_ns, stat.st_ctime_ns

    def aligned(self, start: int, stop: int, anchor: int) -> range:
        """The bytes of the lines that start in a range. A line starts at `anchor`."""
        with file_errors(self.name, "read"), self._path.open("rb") as file:
            return align(file, range(start, min(stop, self.size)), known_start=start == anchor)

    @contextmanager
    def lines(self, byte_range: range) -> Iterator[Lines]:
        """An aligned byte range's lines. An error in them is raised with its place in the file."""
        try:
            with file_errors(self.name, "read"), self._path.open("rb") as file:
                lines = read_lines(file, byte_range)
            yield lines
        except ParseError as error:
            above = sum(len(lines) for _, lines in self._walk(byte_range.start))
            raise StreamkmError(error.message(self.name, above)) from None

    def head(self, skipped_lines: int) -> range:
        """The byte range from which the dialect is worked out. It depends on no resources."""
        start, size = self._after(skipped_lines), HEAD_BYTES
        while True:
            byte_range = self.aligned(start, start + size, start)
            with self.lines(byte_range) as lines:
                rows = len(find_rows(lines, Dialect()))
            enough = rows >= (_HEAD_ROWS if len(byte_range) < 2 * MIB else 3)
            too_much = len(byte_range) >= MAX_LINE or len(lines) >= _HEAD_MOST_LINES
            if enough or too_much or start + size >= self.size:
                return byte_range
            size = max(2 * size, len(byte_range) + 1)

    def _after(self, count: int) -> int:
        """The offset after the first `count` lines."""
        if count == 0:
            return self.start
        for offset, lines in self._walk(self.size):
            if count < len(lines):
                return offset + int(lines.starts[count])
            count -= len(lines)
        raise StreamkmError(f"--skip-lines leaves no line of {self.name}.")

    def _walk(self, stop: int) -> Iterator[tuple[int, Lines]]:
        """Each segment's offset and lines, from the top down to the line at `stop`."""
        offset = self.start
        while offset < stop and (
            byte_range := self.aligned(offset, min(offset + MIB, stop), offset)
        ):
            with self.lines(byte_range) as lines:
                yield offset, lines
            offset = byte_range.stop
