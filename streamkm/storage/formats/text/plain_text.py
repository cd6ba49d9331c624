"""Any input as a plain UTF-8 file, which ranks and threads can read by ranges of bytes."""

import codecs
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import chardet
import pyarrow as pa

from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.runtime.context import Runtime
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.files.paths import STDIN
from streamkm.storage.formats.text.lines import MAX_LINE, TOO_LONG
from streamkm.storage.formats.text.multiline_cells import has_multiline_cells, join_multiline_cells

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
_PLAIN_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
# A few names among numbers are too little to tell one legacy code page from another.
_ENCODINGS = (*_PLAIN_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ENCODING_SAMPLE = 64 * KIB


@dataclass(frozen=True)
class Utf8File:
    name: str  # Of the original, for messages.
    path: Path
    identity: dict[str, Any]
    facts: dict[str, str]
    originals: tuple[Path, ...]  # Empty for a stream.

    def head(self) -> bytes:
        with file_errors(self.name, "read"), self.path.open("rb") as file:
            return file.read(_ENCODING_SAMPLE).removeprefix(codecs.BOM_UTF8).lstrip()


def prepare(
    path: Path, encoding: str | None, runtime: Runtime, spool: Callable[[], Path]
) -> Utf8File:
    """The file itself if it is plain; else a copy that the first rank makes. Collective."""
    name = "standard input" if path == STDIN else str(path)
    source = runtime.comm.on_root(lambda: _in_place(name, path, encoding))
    if source is None:
        folder = spool()
        source = runtime.comm.on_root(lambda: _unpacked(name, path, encoding, folder, runtime))
    return source


def with_single_lines(source: Utf8File, runtime: Runtime, spool: Callable[[], Path]) -> Utf8File:
    """A copy without the line breaks in quoted cells, if there are any. Collective."""
    if runtime.comm.on_root(lambda: _is_multiline(source)):
        folder = spool()
        return runtime.comm.on_root(lambda: _joined(source, folder, runtime))
    return source


def _in_place(name: str, path: Path, encoding: str | None) -> Utf8File | None:
    with file_errors(name, "read"):
        if _is_stream(path):
            return None
    with _opened(name, path) as (stream, compression):
        if compression:
            return None
        plain = _encoding(name, stream.read(_ENCODING_SAMPLE), encoding) in _PLAIN_ENCODINGS
    path = path.absolute()
    return Utf8File(name, path, fingerprint_files([path]), {}, (path,)) if plain else None


def _unpacked(name: str, path: Path, given: str | None, folder: Path, runtime: Runtime) -> Utf8File:
    with _opened(name, path) as (stream, compression):
        head = stream.read(_ENCODING_SAMPLE)
        encoding = _encoding(name, head, given)
        facts = {"compression": compression} if compression else {}
        blocks: Iterator[bytes] = chain([head], iter(lambda: stream.read(MIB), b""))
        if encoding not in _PLAIN_ENCODINGS:
            blocks, facts["encoding"] = _recode(name, blocks, encoding), encoding
        copy = _write_copy(name, blocks, folder, runtime)
    if _is_stream(path):
        return Utf8File(name, copy, _checksum(copy), facts, ())
    return Utf8File(name, copy, fingerprint_files([path]), facts, (path.absolute(),))


def _is_multiline(source: Utf8File) -> bool:
    with file_errors(source.name, "read"), source.path.open("rb") as file:
        return has_multiline_cells(file)


def _joined(source: Utf8File, folder: Path, runtime: Runtime) -> Utf8File:
    with file_errors(source.name, "read"), source.path.open("rb") as file:
        records = join_multiline_cells(file)
        blocks = iter(lambda: b"".join(islice(records, 32)), b"")
        return replace(source, path=_write_copy(source.name, blocks, folder, runtime))


def _write_copy(name: str, blocks: Iterator[bytes], folder: Path, runtime: Runtime) -> Path:
    runtime.progress.begin(f"copying {name}", unit="bytes")
    with file_errors(folder, "write in"):
        descriptor, copy = tempfile.mkstemp(".txt", dir=folder.absolute())
    # Unbuffered, so that closing has nothing left to fail at and blame on the input.
    with os.fdopen(descriptor, "wb", buffering=0) as output:
        open_line = 0
        for block in blocks:
            runtime.comm.check()
            runtime.progress.advance(len(block))
            last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            open_line = open_line + len(block) if last_end < 0 else len(block) - last_end - 1
            if open_line > MAX_LINE:  # Before an endless line fills the disk.
                raise StreamkmError(f"{name}: {TOO_LONG}")
            with file_errors(copy, "write"):
                while block:
                    block = block[output.write(block) :]
    return Path(copy)


def _checksum(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _is_stream(path: Path) -> bool:
    return path == STDIN or path.is_fifo() or path.is_char_device()


@contextmanager
def _opened(name: str, path: Path) -> Iterator[tuple[BinaryIO, str | None]]:
    """The input's bytes, unpacked, and the name of its compression."""
    with file_errors(name, "read"), ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        start = file.peek(4)
        found = [kind for magic, kind in _COMPRESSIONS.items() if start.startswith(magic)]
        if found:
            file = stack.enter_context(pa.CompressedInputStream(file, found[0]))
        yield file, found[0] if found else None


def _encoding(name: str, head: bytes, given: str | None) -> str:
    if given is None:
        given = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    if given is None:
        raise StreamkmError(
            f"{name} does not look like text. If it is, give its --encoding; "
            "if it is bare numbers in binary, give --raw-type and --raw-width."
        )
    try:
        "".encode(given)  # Unlike a lookup, this refuses codecs that are not for text.
    except LookupError:
        raise StreamkmError(f"The encoding {given!r} is unknown. Try utf-8 or cp1252.") from None
    return codecs.lookup(given).name


def _recode(name: str, blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(blocks, encoding):
            yield text.encode()
    except UnicodeError as error:
        raise StreamkmError(f"{name} is not all {encoding}. Give its --encoding.") from error
