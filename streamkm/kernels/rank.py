"""Each row's few nearest centers, in order."""

import numpy as np
from numpy import float32

from streamkm.base.arrays import Array
from streamkm.kernels.codes import BATCH, PANEL, TINY, Codes, Frame, Panels, codes_from, encode_row
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.lists import lowest_bit
from streamkm.kernels.rows import Rows, read_row, squared_distance
from streamkm.kernels.screen import panel_keys
from streamkm.kernels.vector import as_bits, counting, minimum, spread


@kernel
def rank(
    rows: Rows,
    frame: Frame,
    codes: Codes,
    encoded: bool,
    panels: Panels,
    labels: Array,
    squared: Array,
    values: Array,
    moved: Array,
    cutoffs: Array,
) -> None:
    """Insert into each row's `labels` and `squared` (rows, m) the centers that beat its last.

    `codes` are filled in unless `encoded`, and may have room for just one batch. `values`
    (BATCH, padded d), `moved` and `cutoffs` (BATCH,) are working space.
    """
    for first in range(0, rows.length, BATCH):
        count = min(BATCH, rows.length - first)
        own_codes = codes_from(codes, first, rows.length, frame)
        batch, in_hand = minimum(counting(BATCH), count - 1), 0
        for i in range(BATCH):
            cutoffs[i] = _cutoff(squared[first + i, -1], frame) if i < count else np.nan
            if i < count and not encoded:
                read_row(rows, first + i, values[i])
                encode_row(values[i], frame, own_codes, i, moved)
                in_hand |= 1 << i

        for panel in range(len(panels.packed)):
            keys = panel_keys(frame, own_codes, batch, panels, panel)
            open_pairs = as_bits(keys <= spread(cutoffs, counting(BATCH), 0, 1, PANEL))
            while open_pairs:
                i, place = divmod(lowest_bit(open_pairs), PANEL)
                open_pairs &= open_pairs - 1
                center, row = panels.center_at[panel * PANEL + place], first + i
                if center < 0:
                    continue
                if not in_hand >> i & 1:
                    read_row(rows, row, values[i])
                    in_hand |= 1 << i
                distance = squared_distance(values[i], panels.exact, center, rows.width)
                _insert(labels[row], squared[row], center, distance)
                cutoffs[i] = _cutoff(squared[row, -1], frame)

        for row in range(first, first + count):
            for place in range(labels.shape[1]):
                squared[row, place] = np.nan if labels[row, place] < 0 else squared[row, place]


@inline
def _cutoff(squared: float, frame: Frame) -> float32:
    """A key above this belongs to a center that is farther than `squared`."""
    return float32(squared * frame.unit * frame.unit * (1 + frame.slack) + TINY)


@inline
def _insert(labels: Array, squared: Array, center: int, distance: float) -> None:
    """Centers come in ascending order, so on a tie the earlier entry stays ahead."""
    place = len(labels) - 1
    if distance < squared[place]:
        while place and distance < squared[place - 1]:
            labels[place], squared[place] = labels[place - 1], squared[place - 1]
            place -= 1
        labels[place], squared[place] = center, distance
