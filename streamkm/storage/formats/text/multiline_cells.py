"""Quoted cells that hold line breaks, with which a file cannot be cut at any line."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from streamkm.core.byte_sizes import MIB

SEARCH_BYTES = MIB  # How far to look for the first such cell, and for the end of each.
_SEPARATORS = b",;\t|"
_NEITHER_QUOTE_NOR_LF = bytes(set(range(256)) - set(b'"\n'))
_OPENS = re.compile(rb'(.*[,;\t|]|(?:\xef\xbb\xbf)?) *"(?:[^"]|"")*+', re.DOTALL)
_CLOSES = re.compile(rb'(?:[^"]|"")*+" *([,;\t|\r\n].*|)', re.DOTALL)


def has_multiline_cells(file: BinaryIO) -> bool:
    marks = file.read(SEARCH_BYTES).translate(None, _NEITHER_QUOTE_NOR_LF)
    if b'"\n' not in marks.replace(b'""', b""):  # No line leaves a quote open.
        return False
    file.seek(0)
    for lines in _records(file):
        if _is_multiline(lines):
            return True
        if file.tell() > SEARCH_BYTES:
            break
    return False


def join_multiline_cells(file: BinaryIO) -> Iterator[bytes]:
    """The text with blanks for those breaks. Empty lines follow, so that none is renumbered."""
    for lines in _records(file):
        if _is_multiline(lines):
            yield b" ".join(line.rstrip(b"\r\n") for line in lines) + b"\n" * len(lines)
        else:
            yield b"".join(lines)


def _records(file: BinaryIO) -> Iterator[list[bytes]]:
    """Each line, and if it leaves a quote open, those that follow until it is closed."""
    while line := file.readline(SEARCH_BYTES):
        lines, quotes, size = [line], line.count(b'"'), len(line)
        if quotes % 2 and _OPENS.fullmatch(line):
            while quotes % 2 and size < SEARCH_BYTES and (line := file.readline(SEARCH_BYTES)):
                lines.append(line)
                quotes, size = quotes + line.count(b'"'), size + len(line)
        yield lines


def _is_multiline(lines: list[bytes]) -> bool:
    """Lines that are rows as they stand are left so: a quote may be a word, or part of one."""
    if len(lines) < 2:
        return False
    opened, closed = _OPENS.fullmatch(lines[0]), _CLOSES.fullmatch(lines[-1])
    if not (opened and closed):
        return False
    texts = (lines[0], lines[-1], opened[1] + closed[1])
    return len({sum(map(text.count, _SEPARATORS)) for text in texts}) > 1
