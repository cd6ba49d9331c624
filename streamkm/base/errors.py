"""Failures that are reported in a line or two, without a traceback."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from streamkm.base.wording import with_keywords


class StreamkmError(ValueError):
    """A mistake in the input or the options, or a fault of the machine: cause, then remedy.

    The message names flags, in the form that `wording.with_flags` takes. As a string it names
    Python's keywords.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return with_keywords(self.message)


class FileError(StreamkmError, OSError):
    """The system refused a read or a write, as on a full disk."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno

    def __reduce__(self) -> tuple[type, tuple[str, int | None]]:
        return type(self), (self.message, self.errno)


class Interrupted(KeyboardInterrupt):
    """A signal asked the job to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def weightless() -> StreamkmError:
    return StreamkmError("No complete row has any weight. Give some a weight, or raise --sample.")


@contextmanager
def naming(path: Path | str, action: str) -> Iterator[None]:
    """Name the file in the system's errors, which a failed read or write does not."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(
            f"Cannot {action} {path}: {error.strerror or error}.", error.errno
        ) from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise StreamkmError(
            f"This needs {error.name or module}, which is not installed. "
            f"In streamkm's folder, run: pip install '.[{extra}]'"
        ) from error
