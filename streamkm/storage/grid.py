"""Where the cells of a raster or cube lie. Stores and runs keep it as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

X_AXES = ("x", "lon", "longitude", "easting", "rlon")
Y_AXES = ("y", "lat", "latitude", "northing", "rlat")


@dataclass(frozen=True)
class Grid:
    shape: list[int]
    axes: list[str]  # Their names; empty for an axis that has none.
    coordinates: dict[str, Any] = field(default_factory=dict)  # "values", "type", "attributes".
    crs: dict[str, Any] = field(default_factory=dict)  # The attributes of a CF grid mapping.
    transform: list[float] | None = None  # From cells to coordinates, in GDAL's order.

    def along(self, axes: Sequence[int]) -> "Grid":
        """Only these axes."""
        names = [self.axes[axis] for axis in axes]
        kept = {name: found for name, found in self.coordinates.items() if name in names}
        return replace(
            self, shape=[self.shape[axis] for axis in axes], axes=names, coordinates=kept
        )

    def axis_among(self, names: Sequence[str]) -> int | None:
        return next((at for at, name in enumerate(self.axes) if name.lower() in names), None)

    def describe(self) -> str:
        pairs = enumerate(zip(self.axes, self.shape, strict=True))
        return ", ".join(f"{axis or at} ({length:,})" for at, (axis, length) in pairs)

    def has_axes_of(self, other: "Grid") -> bool:
        is_reordered = self.axes != other.axes and sorted(self.axes) == sorted(other.axes)
        return self.shape == other.shape and not is_reordered

    @property
    def bounds(self) -> list[float]:
        """Left, right, top and bottom; empty without a transform."""
        if not (gdal := self.transform):
            return []
        height, width = self.shape[-2:]
        return [gdal[0], gdal[0] + width * gdal[1], gdal[3], gdal[3] + height * gdal[5]]

    @property
    def is_map(self) -> bool:
        return None not in (self.axis_among(X_AXES), self.axis_among(Y_AXES))


def boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The fewest boxes that hold a range of an array's cells, counted in C order."""
    while start < stop:
        size = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        place = [start // cells % length for cells, length in zip(size, shape, strict=True)]
        box, step = [slice(at, at + 1) for at in place], 1
        for axis, cells in enumerate(size):
            if start % cells == 0 and cells <= stop - start:
                count = min((stop - start) // cells, shape[axis] - place[axis])
                box[axis:] = (
                    slice(place[axis], place[axis] + count),
                    *(slice(0, length) for length in shape[axis + 1 :]),
                )
                step = count * cells
                break
        yield tuple(box)
        start += step
