"""Writes that survive a crash: a file is either as it was, or wholly new."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamkm.base.errors import naming


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """An open binary file that takes the place of `path` once the block has ended well."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with naming(path, "write"):
        file = temporary.open("wb")
        try:
            with file:
                yield file
            sync_file(temporary)  # By name, since a library may have closed the file already.
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise
    sync_folder(path.parent)


def sync_file(path: Path | str) -> None:
    """Return once the file's content is on the disk."""
    with naming(path, "write"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not on every file system.
                raise
        finally:
            os.close(descriptor)


def sync_folder(path: Path) -> None:
    """Return once the names in the folder are on the disk."""
    sync_file(path)


def remove(path: Path) -> None:
    """A file, a link or a whole folder, if it is there."""
    with naming(path, "remove"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)  # NFS keeps a file that is still open.
        else:
            path.unlink(missing_ok=True)
