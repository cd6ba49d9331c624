"""Failures that are reported in a line or two, without a traceback."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from streamkm.core.messages import with_keywords


class StreamkmError(ValueError):
    """A mistake in the input or the options, or a fault of the machine: cause, then remedy.

    The message names flags, in the form that `messages.with_flags` takes. As a string it names
    Python's keywords.
    """

    def __init__(self, message: str) -> None:
        super().__init__(with_keywords(message))
        self.message = message  # Pickling restores it.


class FileError(StreamkmError, OSError):
    """The system refused a read or a write, as on a full disk."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno

    def __str__(self) -> str:
        return self.args[0]

    def __reduce__(self) -> tuple[type, tuple[str, int | None]]:
        return type(self), (self.message, self.errno)


class Interrupted(KeyboardInterrupt):
    """A signal asked the job to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def no_weight_error() -> StreamkmError:
    return StreamkmError("No complete row has any weight. Give some a weight, or raise --sample.")


@contextmanager
def file_errors(path: Path | str, action: str) -> Iterator[None]:
    """Name the file in the system's errors, which a failed read or write does not."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(
            f"Cannot {action} {path}: {error.strerror or error}.", error.errno
        ) from error


def check_local(path: Path) -> None:
    """Refuse an address such as s3://bucket, which `Path` takes for a folder named "s3:"."""
    if found := re.match(r"([A-Za-z][\w+.:-]*):/", str(path)):
        raise StreamkmError(
            f"{found[1]}:// is an address, and streamkm reads and writes only files. "
            "Give a path, and copy or mount the remote data."
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StreamkmError(
            f"This needs {error.name or module}, which is not installed. "
            f"With streamkm installed, run: pip install 'streamkm[{extra}]'"
        ) from error
