"""Fingerprints, by which a resumed job knows that its input is the same."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import file_errors
from streamkm.storage.arrays.checksums import checksum_of, crc32c
from streamkm.storage.arrays.stored_array import StoredArray, chunk_parts
from streamkm.storage.files.byte_ranges import map_range
from streamkm.storage.table import Table

SAMPLED_BYTES = 16 * KIB  # At each of the places that are looked at in a large file.


def fingerprint_files(files: Iterable[Path]) -> dict[str, Any]:
    """A fingerprint of files that are not ours: their size, and when they last changed."""
    stats = []
    for file in files:
        with file_errors(file, "read"):
            stat = file.stat()
        stats.append((stat.st_size, stat.st_mtime_ns))
    sizes, times = zip(*stats, strict=True)
    return {"files": len(stats), "bytes": sum(sizes), "mtime_ns": max(times)}


def fingerprint_values(stored: StoredArray) -> dict[str, Any]:
    """A fingerprint of values that have no file to go by."""
    step = stored.segment_rows if stored.decoded else max(4 * MIB // max(stored.row_bytes, 1), 1)
    checksum = 0
    for _, start, stop in chunk_parts(0, stored.shape[0], step):
        checksum = crc32c(stored.read(start, stop), checksum)
    return {"crc32c": checksum}


def checksum_of_rows(table: Table, rows: range, checksum: int = 0) -> int:
    for segment in table.segments(rows, 4 * MIB // table.row_bytes + 1):
        checksum = checksum_of(table.read(segment.start, segment.stop), checksum)
    return checksum


def fingerprint_bytes(files: Sequence[Path], share: float) -> int:
    """Tells apart files of one size and time: by all their bytes, or by an even sample of each."""
    checksum = 0
    for file in files:
        with file_errors(file, "read"):
            size = (stat := file.stat()).st_size
        step = length = 8 * MIB
        if share < 1:
            length = min(SAMPLED_BYTES, size)
            step = size // max(int(size * share) // SAMPLED_BYTES, 1) + 1
        checksum = crc32c(np.array([size, stat.st_mtime_ns]), checksum)
        for offset in range((step - length) // 2, size, step):
            content = map_range(str(file), offset, min(length, size - offset))
            checksum = crc32c(content, checksum)
    return checksum
