"""Fingerprints, by which a resumed job knows that its input is the same."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from streamkm.base.errors import naming
from streamkm.base.sizes import MIB
from streamkm.storage.checksums import crc32c
from streamkm.storage.stored import Stored, chunk_parts


def stamp_files(files: Iterable[Path]) -> dict[str, Any]:
    """A fingerprint of files that are not ours: their size, and when they last changed."""
    stats = []
    for file in files:
        with naming(file, "read"):
            stat = file.stat()
        stats.append((stat.st_size, stat.st_mtime_ns))
    sizes, times = zip(*stats, strict=True)
    return {"files": len(stats), "bytes": sum(sizes), "mtime_ns": max(times)}


def stamp_content(stored: Stored) -> dict[str, Any]:
    """A fingerprint of values that have no file to go by."""
    step = stored.piece_rows if stored.decoded else max(4 * MIB // max(stored.row_bytes, 1), 1)
    checksum = 0
    for _, start, stop in chunk_parts(0, stored.shape[0], step):
        checksum = crc32c(stored.read(start, stop), checksum)
    return {"crc32c": checksum}
