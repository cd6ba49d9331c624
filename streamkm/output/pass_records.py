"""The files in which one rank of one attempt saves its part of a pass.

NAME.TOKEN.rows holds pieces of the arrays that have a value for each row, and only grows.
NAME.TOKEN.npz lists those pieces with their rows' totals, and is replaced once they are durable.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.output.checkpoints import DAMAGE
from streamkm.runtime.passes import Totals
from streamkm.runtime.scratch import ScratchArray
from streamkm.storage.arrays.checksums import crc32c
from streamkm.storage.files.atomic_writes import remove, sync_file, write_atomically

PIECE_BYTES = 1 << 22
NO_PIECES = np.empty((0, 4), np.int64)


@dataclass
class PassRecord:
    path: Path
    pieces: Array  # The first row, the end, the offset in the file, and a checksum.

    @classmethod
    def load(cls, path: Path) -> "PassRecord":
        with _reading(path), np.load(path) as arrays:
            return cls(path, arrays["pieces"])

    def totals(self) -> Totals:
        with _reading(self.path), np.load(self.path) as arrays:
            yield from (arrays[name] for name in arrays if name != "pieces")

    def restore(self, owned: range, per_row: Sequence[ScratchArray]) -> None:
        wanted = (self.pieces[:, 0] < owned.stop) & (self.pieces[:, 1] > owned.start)
        if not (per_row and wanted.any()):
            return
        with _reading(self.path), self.path.with_suffix(".rows").open("rb") as file:
            for start, stop, offset, checksum in self.pieces[wanted].tolist():
                file.seek(offset)
                size = (stop - start) * sum(map(_row_bytes, per_row))
                if crc32c(content := np.fromfile(file, np.uint8, size)) != checksum:
                    raise ValueError
                first, last, at = max(start, owned.start), min(stop, owned.stop), 0
                for array in per_row:
                    values = np.ndarray((stop - start, *array.shape[1:]), array.dtype, content, at)
                    own = slice(first - owned.start, last - owned.start)
                    array[own], at = values[first - start : last - start], at + values.nbytes

    def save(
        self, finished: Sequence[slice], first: int, per_row: Sequence[ScratchArray], totals: Totals
    ) -> None:
        """Add the rows that were `finished` since the last save. They count from `first`."""
        pieces = [(first + rows.start, first + rows.stop, 0, 0) for rows in finished]
        if per_row and finished:
            pieces = [*self._append(finished, first, per_row)]
        listed = np.concatenate([self.pieces, np.array(pieces, np.int64).reshape(-1, 4)])
        with write_atomically(self.path) as file, ZipFile(file, "w") as archive:
            for name, values in chain([("pieces", listed)], enumerate(totals)):  # One at a time.
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
        self.pieces = listed

    def _append(
        self, finished: Sequence[slice], first: int, per_row: Sequence[ScratchArray]
    ) -> Iterator[tuple[int, int, int, int]]:
        path = self.path.with_suffix(".rows")
        step = PIECE_BYTES // sum(map(_row_bytes, per_row)) + 1
        with file_errors(path, "write"), path.open("ab") as file:
            for rows in finished:
                for start in range(rows.start, rows.stop, step):
                    stop, offset, checksum = min(start + step, rows.stop), file.tell(), 0
                    for array in per_row:
                        file.write((values := array[start:stop]).data)
                        checksum = crc32c(values, checksum)
                    yield first + start, first + stop, offset, checksum
        sync_file(path)


def remove_pass(folder: Path, name: str) -> None:
    for suffix in ("npz", "rows"):  # No record outlives its pieces.
        for path in folder.glob(f"{name}.*.{suffix}"):
            remove(path)


def damaged_pass(path: Path) -> StreamkmError:
    remove_pass(path.parent, path.name.partition(".")[0])
    return StreamkmError(
        f"{path} was damaged, and its pass has been dropped. Run the same command again."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise damaged_pass(path) from error


def _row_bytes(array: ScratchArray) -> int:
    return int(np.prod(array.shape[1:])) * array.dtype.itemsize
