"""An output that is one plain file or a stream, such as an export or a report."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamkm.core.errors import StreamkmError, check_local, file_errors
from streamkm.output.staging import check_no_overlap
from streamkm.storage.files.atomic_writes import write_atomically
from streamkm.storage.files.paths import STDOUT


def is_stream(output: Path) -> bool:
    """Whether an output is written as it comes: standard output, a pipe or a device."""
    is_descriptor = str(output).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"))
    if output.is_symlink() and output.exists() and not is_descriptor:
        return is_stream(output.parent / output.readlink())
    return output == STDOUT or is_descriptor or output.is_fifo() or output.is_char_device()


def prepare_output(
    output: Path, inputs: Sequence[Path], force: bool, is_own_folder: bool = False
) -> None:
    """Refuse an output that would cost the user a file, and create its folder."""
    check_local(output)
    if is_stream(output):
        return
    check_no_overlap(output, inputs)
    if output.exists() and not (output.is_file() or is_own_folder):
        raise StreamkmError(f"{output} is not an ordinary file. Choose another output.")
    if os.path.lexists(output) and not force:
        raise StreamkmError(
            f"{output} exists. Pass `--force` to replace it, or choose another output."
        )
    with file_errors(output.parent, "create"):
        output.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """A file gets its name when it is complete. A stream is written as it comes."""
    if not is_stream(output):
        with write_atomically(output) as file:
            yield file
        return
    with (
        file_errors(output, "write"),
        os.fdopen(os.dup(1), "wb") if output == STDOUT else output.open("ab") as stream,
    ):
        yield stream
