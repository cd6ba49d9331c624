"""The centers, laid out as the kernels want them."""

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.kernels.cpu.bounds import CenterGroups
from streamkm.kernels.cpu.quantize import (
    DEPTH,
    PADDING_WORDS,
    PANEL,
    PARTIAL,
    PARTIALS,
    RUN,
    STATS,
    CenterPanels,
    Quantizer,
    pack_centers,
)


class PackedCenters:
    """Those of k centers that are in `order`, in groups of `size`. They keep their slots."""

    def __init__(self, quantizer: Quantizer, k: int, order: Array, size: int) -> None:
        self.quantizer, self._order, self._firsts = quantizer, order, np.arange(0, len(order), size)
        slots = round_up(len(order), PANEL)
        center_at, slot_of = np.full(slots, -1, np.int32), np.zeros(k, np.int32)
        center_at[: len(order)], slot_of[order] = order, np.arange(len(order))
        self.panels = CenterPanels(
            packed=aligned((slots // PANEL, quantizer.pitch // DEPTH, PANEL, DEPTH), np.int16),
            offsets=aligned(
                (slots // PANEL, quantizer.is_int8 * quantizer.pitch // RUN, PARTIALS), PARTIAL
            ),
            plain=aligned((slots, round_up(quantizer.pitch, PADDING_WORDS)), np.int16),
            stats=np.zeros((STATS, slots), np.float32),
            center_at=center_at,
            exact=aligned((k, len(quantizer.origin)), np.float64),
        )
        drifts = np.zeros(k, np.float32), np.zeros(len(self._firsts), np.float32)
        self.groups = CenterGroups(size, (1 << (size - 1).bit_length()) - 1, slot_of, *drifts)
        self._moved = encoding_space(quantizer, 1)[0]

    def place(self, centers: Array) -> None:
        self.panels.exact[:, : centers.shape[1]] = centers
        pack_centers(self.quantizer, self.panels, self._moved)

    def note_drift(self, drift: Array) -> None:
        self.groups.center_drift[:] = drift
        self.groups.drift[:] = np.maximum.reduceat(drift[self._order], self._firsts)


def encoding_space(quantizer: Quantizer, rows: int) -> Array:
    return aligned((rows, round_up(len(quantizer.origin), 2 * RUN)), np.float32)
