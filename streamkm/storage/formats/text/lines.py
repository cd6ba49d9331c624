"""The lines that start within a range of a file's bytes. LF, CRLF and CR each end a line."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.storage.formats.text.parse_errors import ParseError
from streamkm.storage.formats.text.string_views import StringViews

MAX_LINE = 32 * MIB  # Room for MAX_COLUMNS numbers at full precision.
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // MIB} MiB. Is this a table of text?"
LF, CR, SPACE = b"\n\r "

_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_SEARCH_BYTES = 16 * KIB


@dataclass(frozen=True)
class Lines:
    """Lines that fill `data`. Each ends in LF, and none holds a CR."""

    data: Array  # uint8
    ends: Array  # Of each line, just past its LF.
    numbers: Array  # Of each line in the segment, from 0.

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def starts(self) -> Array:
        return np.concatenate(([0], self.ends))[:-1]

    @property
    def views(self) -> StringViews:
        return StringViews(self.data, self.starts, self.ends)

    def select(self, indices: Array) -> "Lines":
        """The lines at ascending `indices`, closed up."""
        if len(indices) == len(self):
            return self
        return Lines.copied(self.views[indices], self.numbers[indices])

    @staticmethod
    def copied(views: StringViews, numbers: Array) -> "Lines":
        ends = np.cumsum(views.lengths)
        data = np.frombuffer(views.packed().buffers()[2], np.uint8, ends[-1] if len(ends) else 0)
        return Lines(data, ends, numbers)


def align(file: BinaryIO, wanted: range, known_start: bool) -> range:
    """The bytes of the lines that start within `wanted`; of an endless line, enough to refuse."""
    start = wanted.start if known_start else _next_line(file, wanted.start, wanted.stop)
    if start >= wanted.stop:
        return range(0)
    return range(start, _next_line(file, wanted.stop, wanted.stop + MAX_LINE + 1))


def read_lines(file: BinaryIO, byte_range: range) -> Lines:
    """The lines of an aligned byte range, each at the offset that it has in the file."""
    data = np.empty(len(byte_range) + 1, np.uint8)
    file.seek(byte_range.start)
    size = file.readinto(data[:-1].data)  # type: ignore[attr-defined]
    data[size] = LF
    ended = size == 0 or data[size - 1] in (LF, CR)
    if (is_return := data[:size] == CR).any():
        returns = np.flatnonzero(is_return)
        data[returns] = np.where((data[returns + 1] == LF) & (returns + 1 < size), SPACE, LF)
    data = data[: size if ended else size + 1]
    ends = np.flatnonzero(data == LF) + 1
    lines = Lines(data, ends, np.arange(len(ends)))
    if size > MAX_LINE and (lengths := lines.views.lengths).max() > MAX_LINE:
        raise ParseError(TOO_LONG, int(lengths.argmax()))
    return lines


def _next_line(file: BinaryIO, offset: int, limit: int) -> int:
    """Where the first line at or after `offset` starts, unless the file or `limit` comes first."""
    for at in range(offset - 1, limit, _SEARCH_BYTES):
        file.seek(at)
        block = file.read(_SEARCH_BYTES + 1)  # One more, to tell CR from CRLF.
        if (LF in block or CR in block) and (found := _LINE_END.search(block)):
            return at + found.end()
        if len(block) <= _SEARCH_BYTES:
            return at + len(block)
    return limit
