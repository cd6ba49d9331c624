"""Any input as a plain UTF-8 file, which ranks and threads can read by ranges of bytes."""

import codecs
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import pyarrow as pa

from streamkm.base.errors import StreamkmError, naming
from streamkm.base.runtime import Runtime
from streamkm.base.sizes import KIB, MIB
from streamkm.storage.text.lines import MAX_LINE, TOO_LONG

STANDARD_INPUT = Path("-")
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
_PLAIN_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
_ENCODING_SAMPLE = 64 * KIB


@dataclass(frozen=True)
class Source:
    name: str  # Of the original, for messages.
    path: Path
    identity: dict[str, Any]
    facts: dict[str, str]


def prepare(
    path: Path, encoding: str | None, runtime: Runtime, spool: Callable[[], Path]
) -> Source:
    """The file itself if it is plain; else a copy that the first rank makes. Collective."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    if source := runtime.comm.once(lambda: _in_place(name, path, encoding)):
        return source
    folder = spool()
    return runtime.comm.once(lambda: _copy(name, path, encoding, folder, runtime))


def _in_place(name: str, path: Path, encoding: str | None) -> Source | None:
    if _is_stream(path):
        return None
    with _opened(name, path) as (stream, compression):
        if compression:
            return None
        plain = _encoding(name, stream.read(_ENCODING_SAMPLE), encoding) in _PLAIN_ENCODINGS
        return Source(name, path.absolute(), _stamp(path), {}) if plain else None


def _copy(name: str, path: Path, encoding: str | None, folder: Path, runtime: Runtime) -> Source:
    runtime.progress.begin(f"Unpacking {name}", unit="bytes")
    checksum, open_line = hashlib.sha256(), 0
    with naming(folder, "write in"):
        descriptor, copy = tempfile.mkstemp(".txt", dir=folder)
    with _opened(name, path) as (stream, compression), os.fdopen(descriptor, "wb", 0) as output:
        head = stream.read(_ENCODING_SAMPLE)
        encoding = _encoding(name, head, encoding)
        blocks: Iterator[bytes] = chain([head], iter(lambda: stream.read(MIB), b""))
        for block in blocks if encoding in _PLAIN_ENCODINGS else _recode(name, blocks, encoding):
            runtime.comm.check()
            last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            open_line = open_line + len(block) if last_end < 0 else len(block) - last_end - 1
            if open_line > MAX_LINE:  # Before an endless line fills the disk.
                raise StreamkmError(f"{name}: {TOO_LONG}")
            with naming(copy, "write"):
                _write_all(output, block)
            if _is_stream(path):
                checksum.update(block)
            runtime.progress.advance(len(block))
    identity = {"sha256": checksum.hexdigest()} if _is_stream(path) else _stamp(path)
    facts = {"compression": compression} if compression else {}
    if encoding not in _PLAIN_ENCODINGS:
        facts["encoding"] = encoding
    return Source(name, Path(copy).absolute(), identity, facts)


def _write_all(output: BinaryIO, block: bytes) -> None:
    while block:
        block = block[output.write(block) :]


def _is_stream(path: Path) -> bool:
    return path == STANDARD_INPUT or path.is_fifo() or path.is_char_device()


def _stamp(path: Path) -> dict[str, Any]:
    status = path.stat()
    return {"size": status.st_size, "mtime_ns": status.st_mtime_ns}


@contextmanager
def _opened(name: str, path: Path) -> Iterator[tuple[BinaryIO, str | None]]:
    """The input's bytes, unpacked, and the name of its compression."""
    with naming(name, "read"), ExitStack() as stack:
        own = path != STANDARD_INPUT
        file = stack.enter_context(open(path if own else sys.stdin.fileno(), "rb", closefd=own))
        start = file.peek(4)
        found = [kind for magic, kind in _COMPRESSIONS.items() if start.startswith(magic)]
        if found:
            yield stack.enter_context(pa.CompressedInputStream(file, found[0])), found[0]
        else:
            yield file, None


def _encoding(name: str, head: bytes, given: str | None) -> str:
    if not head:
        raise StreamkmError(f"{name} is empty.")
    if given is None:
        # Half a character at the end would rule the true encoding out.
        while len(head) > _ENCODING_SAMPLE // 2 and len(head) % 4 == 0 and head[-1] >= 0x80:
            head = head[:-4]
        if not (match := charset_normalizer.from_bytes(head).best()):
            raise StreamkmError(
                f"{name} does not look like text. If it is, give its --encoding; "
                "if it is bare numbers in binary, give --raw-type and --raw-width."
            )
        given = match.encoding
    try:
        "".encode(given)  # Unlike a lookup, this refuses codecs that are not for text.
    except LookupError:
        raise StreamkmError(f"--encoding {given} is unknown. Try utf-8 or cp1252.") from None
    return codecs.lookup(given).name


def _recode(name: str, blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(blocks, encoding):
            yield text.encode()
    except UnicodeError as error:
        raise StreamkmError(f"{name} is not all {encoding}. Give its --encoding.") from error
