"""The centers, laid out as the kernels want them."""

import numpy as np

from streamkm.base.arrays import Array, aligned, round_up
from streamkm.kernels.bounds import Groups
from streamkm.kernels.codes import (
    DEPTH,
    FIGURES,
    OVERRUN,
    PANEL,
    PARTIAL,
    PARTIALS,
    RUN,
    Frame,
    Panels,
    pack_centers,
)


class Targets:
    """Those of k centers that are in `order`, in groups of `size`. They keep their slots."""

    def __init__(self, frame: Frame, k: int, order: Array, size: int) -> None:
        self.frame, self._order, self._firsts = frame, order, np.arange(0, len(order), size)
        slots = round_up(len(order), PANEL)
        center_at, slot_of = np.full(slots, -1, np.int32), np.zeros(k, np.int32)
        center_at[: len(order)], slot_of[order] = order, np.arange(len(order))
        self.panels = Panels(
            packed=aligned((slots // PANEL, frame.pitch // DEPTH, PANEL, DEPTH), np.int16),
            offsets=aligned((slots // PANEL, frame.coarse * frame.pitch // RUN, PARTIALS), PARTIAL),
            plain=aligned((slots, round_up(frame.pitch, OVERRUN)), np.int16),
            figures=np.zeros((FIGURES, slots), np.float32),
            center_at=center_at,
            exact=aligned((k, len(frame.origin)), np.float64),
        )
        drifts = np.zeros(k, np.float32), np.zeros(len(self._firsts), np.float32)
        self.groups = Groups(size, (1 << (size - 1).bit_length()) - 1, slot_of, *drifts)
        self._moved = encoding_space(frame, 1)[0]

    def place(self, centers: Array) -> None:
        self.panels.exact[:, : centers.shape[1]] = centers
        pack_centers(self.frame, self.panels, self._moved)

    def note_drift(self, drift: Array) -> None:
        self.groups.center_drift[:] = drift
        self.groups.drift[:] = np.maximum.reduceat(drift[self._order], self._firsts)


def encoding_space(frame: Frame, rows: int) -> Array:
    return aligned((rows, round_up(len(frame.origin), 2 * RUN)), np.float32)
