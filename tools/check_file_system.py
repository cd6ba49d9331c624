"""Two nodes on a file system that refuses locks and caches absent names: check_file_system.py

Each rank sees one folder through its own FUSE mount. It needs root, fusepy and libfuse.
"""

import ctypes
import errno
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import fuse

ABSENT_SECONDS = 3
STAT = ("st_atime", "st_ctime", "st_gid", "st_mode", "st_mtime", "st_nlink", "st_size", "st_uid")


class Mirror(fuse.Operations):
    flock = True

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def __call__(self, operation: str, path: str, *given: object) -> object:
        return super().__call__(operation, path and self.folder + path, *given)

    def getattr(self, path: str, handle: int | None = None) -> dict:
        found = os.fstat(handle) if handle else os.lstat(path)
        return {name: getattr(found, name) for name in STAT}

    def readdir(self, path: str, _: int) -> list[str]:
        return [".", "..", *(entry.name for entry in Path(path).iterdir())]

    def create(self, path: str, mode: int) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    def read(self, _: str, size: int, offset: int, handle: int) -> bytes:
        return os.pread(handle, size, offset)

    def write(self, _: str, content: bytes, offset: int, handle: int) -> int:
        return os.pwrite(handle, content, offset)

    def truncate(self, path: str, length: int, _: int | None = None) -> None:
        os.truncate(path, length)

    def rename(self, old: str, new: str) -> None:
        Path(old).replace(self.folder + new)

    def release(self, _: str, handle: int) -> None:
        os.close(handle)

    open, mkdir, rmdir, unlink, utimens = map(
        staticmethod, (os.open, os.mkdir, os.rmdir, os.unlink, os.utime)
    )


class OperationsWithLock(ctypes.Structure):
    """fusepy's table of calls ends before libfuse's `flock`."""

    _fields_ = (
        *fuse.fuse_operations._fields_,
        *((name, ctypes.c_void_p) for name in ("poll", "write_buf", "read_buf")),
        ("flock", ctypes.CFUNCTYPE(ctypes.c_int)),
    )


class LocklessMount(fuse.FUSE):
    def flock(self) -> int:
        return -errno.ENOLCK


def check(shared: Path, mounts: list[Path]) -> None:
    import fcntl
    import gzip

    import numpy as np

    import streamkm

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from processes import BIN, MPIEXEC
    from runs import blobs, differences

    def on_both(*words: object) -> None:
        ranks = [["-n", 1, "-wdir", mount, BIN / "streamkm", *words, "--quiet"] for mount in mounts]
        subprocess.run(
            [*MPIEXEC, *map(str, [*ranks[0], ":", *ranks[1]])],
            check=True,
            stdout=subprocess.DEVNULL,
        )

    with gzip.open(shared / "rows.txt.gz", "wt") as file:
        np.savetxt(file, rows := blobs(300_000, 4).round(3), "%.3f")
    with (mounts[0] / "rows.txt.gz").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH)
            sys.exit("This mount does not refuse locks.")
        except OSError:
            pass
    for suffix in (".h5", ".zarr"):
        on_both("convert", "rows.txt.gz", store := f"store{suffix}")
        for extra in ([], [], ["--force"]):
            on_both("cluster", store, "-k", 10, "-o", run := f"run{suffix}", *extra)
        assert differences(streamkm.load(mounts[1] / run), streamkm.cluster(rows, 10)) == []
        print(f"ok: {suffix}")


def main(folder: Path) -> None:
    shared, *mounts = (folder / name for name in ("shared", "a", "b"))
    with ExitStack() as stack:
        shared.mkdir()
        for mount in mounts:
            mount.mkdir()
            stack.enter_context(
                server := subprocess.Popen([sys.executable, __file__, shared, mount])
            )
            stack.callback(server.terminate)
            while not mount.is_mount():
                assert server.poll() is None
                time.sleep(0.05)
        check(shared, mounts)


if __name__ == "__main__":
    if sys.argv[1:]:
        fuse.fuse_operations = OperationsWithLock
        caching = {"negative_timeout": ABSENT_SECONDS, "attr_timeout": 0, "entry_timeout": 0}
        LocklessMount(Mirror(sys.argv[1]), sys.argv[2], foreground=True, **caching)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
