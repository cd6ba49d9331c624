"""The labels of a raster, thinned to the size of a picture."""

from dataclasses import dataclass

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.storage.grid import X_AXES, Y_AXES, Grid

LONGEST_SIDE = 900


@dataclass(frozen=True)
class LabelMap:
    labels: Array  # From the top down.
    axes: list[str]  # Down and across.
    others: list[str]  # Of these axes, only the first place is shown.


def label_map(run: Run) -> LabelMap | None:
    if not run.attributes.grid or len(run.shape) < 2:
        return None
    grid, count = Grid(**run.attributes.grid), len(run.shape)
    down, across = grid.axis_among(Y_AXES), grid.axis_among(X_AXES)
    if down is None or across is None:
        down, across = count - 2, count - 1
    outer, inner = sorted((down, across))
    step = -(-max(grid.shape[down], grid.shape[across]) // LONGEST_SIDE)
    strides = [int(np.prod(grid.shape[axis + 1 :])) for axis in (outer, inner)]
    starts = range(0, grid.shape[outer] * strides[0], step * strides[0])
    length = grid.shape[inner] * strides[1]
    lines = (run.output.read("labels", start, start + length) for start in starts)
    labels = np.array([line[:: step * strides[1]].copy() for line in lines])
    labels = labels if outer == down else labels.T
    heights = grid.coordinates.get(grid.axes[down], {}).get("values", [0])
    rises = heights[0] < heights[-1] and (grid.crs or grid.axes[down].lower().startswith("lat"))
    names = [axis or f"axis {at}" for at, axis in enumerate(grid.axes)]
    others = [name for at, name in enumerate(names) if at not in (down, across)]
    return LabelMap(labels[::-1] if rises else labels, [names[down], names[across]], others)
