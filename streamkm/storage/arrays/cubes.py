"""An array of any number of axes as rows: some axes make a row, and the others count the rows."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, listed_items
from streamkm.storage.arrays.chunked import USUAL_SEGMENT, segment_length
from streamkm.storage.arrays.stored_array import StoredArray
from streamkm.storage.grid import Grid, boxes

BAND_AXES = ("band", "bands", "channel", "channels")
CACHED_BYTES = 256 * KIB


def feature_axes(name: str, grid: Grid, options: ReadOptions) -> list[int]:
    """The axes that make one row."""
    count, given = len(grid.shape), options.features
    fitted = options.fallback("features")
    if given is None and fitted and {*listed_items(fitted)} <= {*grid.axes}:
        given = fitted
    if given is None and (band := grid.axis_among(BAND_AXES)) is not None:
        return [band]
    if given is None and count <= 2 and not grid.is_map:
        return [1][: count - 1]
    if given is None and (given := fitted) is None:
        raise StreamkmError(
            f"It is unclear what one row of {name} is. Its axes are {grid.describe()}. Name those "
            "that make a row with --features, or pass `--features none` for one value a row."
        )
    numbers = {str(number): number % count for number in range(-count, count)}
    known: dict[Any, int] = numbers | {axis: at for at, axis in enumerate(grid.axes)}
    wanted = [str(item) for item in listed_items(given) if item != "none"]
    if unknown := [item for item in wanted if item not in known]:
        raise StreamkmError(f"{name} has no axis {unknown[0]!r}. Its axes are {grid.describe()}.")
    return [*dict.fromkeys(known[item] for item in wanted)]


def transposes(name: str, options: ReadOptions) -> bool:
    """Whether the user has asked for a matrix's columns as the rows."""
    if options.features is None:
        return options.fallback("features") in (0, "0", [0])
    if (axes := [*map(str, listed_items(options.features))]) not in (["0"], ["1"]):
        raise StreamkmError(f"{name} is a sparse matrix, so --features can only be 0 or 1.")
    return axes == ["0"]


class FlattenedArray(StoredArray):
    """Rows and columns each count through their axes in C order."""

    def __init__(
        self, stored: StoredArray, rows: Sequence[int], features: Sequence[int], largest: int
    ) -> None:
        """A segment has about `largest` values at most."""
        self._stored, self._axes = stored, [*rows, *features]
        self._counts = [stored.shape[axis] for axis in rows]
        width = prod(stored.shape[axis] for axis in features)
        super().__init__((prod(self._counts), width), stored.dtype)
        self.decoded, self._starts = stored.decoded, super().segment_starts()
        if stored.chunks and rows and prod(self.shape):
            self._cut([stored.chunks[axis] for axis in rows], largest * self.dtype.itemsize)
            chunk = prod(stored.chunks) * self.dtype.itemsize
            self.read_bytes = 2 * (chunk + self.segment_rows * self.row_bytes)

    def segment_starts(self) -> Sequence[int]:
        return self._starts

    def read(self, start: int, stop: int) -> Array:
        parts = [*self._parts(start, stop)]
        if len(parts) == 1 and parts[0].flags.c_contiguous:
            return parts[0]
        rows, at = self.empty(stop - start), 0
        for part in parts:
            _copy(part, rows[at : (at := at + len(part))])
        return rows

    def take(self, indices: Array) -> Array:
        at, taken = int(indices[0]), []
        for part in self._parts(at, int(indices[-1]) + 1):
            taken.append(part[indices[(indices >= at) & (indices < at + len(part))] - at])
            at += len(part)
        return np.ascontiguousarray(np.concatenate(taken))

    def _parts(self, start: int, stop: int) -> Iterator[Array]:
        """The rows, box by box, in the order in which their values lie."""
        for part in boxes(self._counts, start, stop):
            box = [slice(0, length) for length in self._stored.shape]
            for axis, within in zip(self._axes, part, strict=False):
                box[axis] = within
            yield self._stored.box(tuple(box)).transpose(self._axes).reshape(-1, self.shape[1])

    def _cut(self, chunks: Sequence[int], largest: int) -> None:
        """Along the outermost axis at which a segment can hold whole chunks and stay small."""
        for axis, chunk in enumerate(chunks):
            inner = prod(self._counts[axis + 1 :])
            if inner * self.row_bytes <= (largest if chunk > 1 else min(USUAL_SEGMENT, largest)):
                break
        length = self._counts[axis]
        step = segment_length(min(chunk, length), inner * self.row_bytes, largest)
        self.is_slow = step < min(chunk, length) or prod(chunks[:axis]) > 1
        self.segment_rows = min(step, length) * inner
        outer = np.arange(0, self.shape[0], length * inner)
        self._starts = np.add.outer(outer, np.arange(0, length, step) * inner).ravel().tolist()


def _copy(source: Array, target: Array) -> None:
    """NumPy would copy one short row at a time. Columns are quicker, while they stay in cache."""
    width = target.shape[1]
    step = max(CACHED_BYTES // (width * target.itemsize), 64)
    for first in range(0, len(target), step):
        part, into = source[first : first + step], target[first : first + step]
        for column in range(width) if width <= 16 else [...]:
            into[:, column] = part[:, column]
