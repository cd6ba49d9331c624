"""Writes that survive a crash: a file is either as it was, or wholly new."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from streamkm.core.errors import FileError, file_errors
from streamkm.storage.files.process_tags import abandoned, owner_tag

TEMPORARY = ".streamkm-temporary"
MANY_FILES = 1000  # Each takes a millisecond or more to sync alone.


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """An open binary file that takes the place of `path` once the block has ended well."""
    with file_errors(path, "write"):
        temporary = temporary_name(path.parent)
        try:  # A file without a name vanishes if the process is killed. NFS has none.
            descriptor = os.open(path.parent, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o666)
        except OSError:
            descriptor = os.open(temporary, os.O_CREAT | os.O_WRONLY, 0o666)
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
            if not os.fstat(descriptor).st_nlink:  # With a dir_fd, `link` follows the symlink.
                os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor)
            sync_file(temporary)
            temporary.replace(path)
        finally:
            os.close(descriptor)
            temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def building(path: Path) -> Iterator[Path]:
    """Where a library may write a file or a folder, which then takes the place of `path`."""
    with file_errors(path, "write"):
        (folder := temporary_name(path.parent)).mkdir()
        try:
            yield (new := folder / path.name)
            written = [new, *islice(new.rglob("*"), MANY_FILES)]
            if len(written) > MANY_FILES:
                os.sync()
            for file in written * (len(written) <= MANY_FILES):
                sync_file(file)
            if path.is_dir():
                path.rename(folder / f"{path.name}.old")
            new.replace(path)
        finally:
            remove(folder)
    sync_folder(path.parent)


def temporary_name(folder: Path) -> Path:
    """A new hidden name. Whatever killed processes have left under such names is removed."""
    for path in abandoned(folder, TEMPORARY):
        with suppress(FileError):  # It may be another user's.
            remove(path)
    return folder / f"{TEMPORARY}{owner_tag()}"


def sync_file(path: Path | str) -> None:
    """Return once the file's content is on the disk."""
    with file_errors(path, "write"):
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
    with file_errors(path, "remove"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)  # NFS keeps a file that is still open.
        else:
            path.unlink(missing_ok=True)
