"""Ranges of a file's bytes, mapped, read or written. No file stays open between calls."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError, file_errors

LEAST_MAPPED = 128 * KIB  # Less is sooner copied than mapped.
MOST_EAGER = 64 * MIB
MOST_MAPPINGS = 40_000  # Linux allows a process 65,530, those of malloc included.
REMOTE_FILE_SYSTEMS = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "pvfs", "glusterfs"),
    *("wekafs", "afs", "dvs", "9p", "virtiofs", "fuse"),
)

MADV_HUGEPAGE, MADV_POPULATE_READ, SYNC_FILE_RANGE_WRITE = 14, 22, 2  # Linux's numbers.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def should_map(path: Path, io: str) -> bool:
    """Over a network, page faults are several times slower than reads."""
    if io != "auto":
        return io == "mmap"
    path = path.resolve()
    mounts = _mounts()
    kind = next((mounts[folder] for folder in (path, *path.parents) if folder in mounts), "")
    return not kind.startswith(REMOTE_FILE_SYSTEMS)


@cache
def _mounts() -> dict[Path, str]:
    import psutil

    return {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}


class _MappedBytes:
    """Mapped bytes that live as long as their arrays. Python's mmap would keep the file open."""

    addresses: set[int] = set()  # noqa: RUF012
    _unmap = _libc.munmap  # Still within reach while the interpreter shuts down.

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "u1"}
        self.addresses.add(address)

    def load(self, start: int, size: int) -> bool:
        """False if the pages cannot be read. A system that lacks this advice refuses it."""
        # In huge pages, a cold file comes in at twice the speed, for a third of the CPU time.
        _libc.madvise(self._address, self._size, MADV_HUGEPAGE)
        skip = start % mmap.PAGESIZE
        failed = _libc.madvise(self._address + start - skip, size + skip, MADV_POPULATE_READ)
        return not failed or ctypes.get_errno() == errno.EINVAL

    def __del__(self) -> None:
        self.addresses.discard(self._address)
        self._unmap(self._address, self._size)


def map_range(file: str, offset: int, size: int, wanted: Sequence[range] | None = None) -> Array:
    """A read-only view of the bytes, or a copy where a mapping would not pay or cannot be had.

    The `wanted` parts of it, by default all, get their pages at once. That is faster than
    faulting them in, and a disk that fails gives an error rather than SIGBUS.
    """
    if size >= LEAST_MAPPED and len(_MappedBytes.addresses) < MOST_MAPPINGS:
        skip = offset % mmap.ALLOCATIONGRANULARITY
        with _opened(file, offset + size) as descriptor:
            address = _libc.mmap(
                None, skip + size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset - skip
            )
        if address != -1:
            mapping = _MappedBytes(address, skip + size)
            parts = [range(size)] * (size <= MOST_EAGER) if wanted is None else wanted
            if all(mapping.load(skip + part.start, len(part)) for part in parts):
                return np.asarray(mapping)[skip:]
    return read_range(file, offset, size)


def read_range(file: str, offset: int, size: int) -> Array:
    content = np.empty(size, np.uint8)
    with _opened(file, offset + size) as descriptor:
        _fill(content, file, descriptor, offset)
    return content


def read_scattered(file: str, offsets: Sequence[int], size: int) -> Array:
    """`size` bytes from each of the ascending offsets, and nothing of what lies between."""
    content = np.empty((len(offsets), size), np.uint8)
    with _opened(file, offsets[-1] + size) as descriptor:
        # The disk gets all requests at once, and no readahead starts.
        for offset in offsets if hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)
        for part, offset in zip(content, offsets, strict=True):
            _fill(part, file, descriptor, offset)
    return content


def write_range(file: str, offset: int, content: Array | bytes, length: int | None = None) -> None:
    """Write into a file that exists, or, given its `length`, make a new one padded with zeros."""
    flags = os.O_WRONLY if length is None else os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    rest = np.frombuffer(content, np.uint8)
    with file_errors(file, "write"):
        descriptor = os.open(file, flags, 0o666)
        try:
            end = offset + len(rest)
            while len(rest):
                rest = rest[os.pwrite(descriptor, rest.data, end - len(rest)) :]
            if length is not None and length > end:
                os.ftruncate(descriptor, length)
            _start_writeback(descriptor, offset, end - offset)
        finally:
            os.close(descriptor)


def cut_short(file: Path | str, size: int, needed: int) -> StreamkmError:
    return StreamkmError(
        f"{file} is cut short: it has {size:,} bytes, and its rows need {needed:,}. "
        "Copy or write it again."
    )


@contextmanager
def _opened(file: str, needed: int) -> Iterator[int]:
    """A descriptor of a file that is long enough: a mapping past its end would give SIGBUS."""
    with file_errors(file, "read"):
        descriptor = os.open(file, os.O_RDONLY)
        try:
            if (size := os.fstat(descriptor).st_size) < needed:
                raise cut_short(file, size, needed)
            yield descriptor
        finally:
            os.close(descriptor)


def _fill(content: Array, file: str, descriptor: int, offset: int) -> None:
    done = 0
    while done < len(content):
        count = os.preadv(descriptor, [content.data[done:]], offset + done)
        if not count:
            raise cut_short(file, offset + done, offset + len(content))
        done += count


def _start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Keep the disk busy from the first chunk on, so that the last fsync finds little to do."""
    if hasattr(_libc, "sync_file_range"):
        byte_range = ctypes.c_int64(offset), ctypes.c_int64(size)
        _libc.sync_file_range(descriptor, *byte_range, SYNC_FILE_RANGE_WRITE)
