"""The centers, laid out as the kernels want them."""

import numpy as np

from streamkm.core.arrays import CACHE_LINE, Array, aligned, round_up
from streamkm.core.byte_sizes import MIB
from streamkm.kernels.cpu.bounds import CenterGroups
from streamkm.kernels.cpu.quantize import (
    DEPTH,
    NORM,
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

WORTH_ALIGNING = 8 * MIB


class PackedCenters:
    """Those of k centers that are in `order`, in groups of `size`. They keep their slots.

    A −1 in the order leaves a slot empty.
    """

    def __init__(self, quantizer: Quantizer, k: int, order: Array, size: int) -> None:
        self.quantizer, self._order, self._firsts = quantizer, order, np.arange(0, len(order), size)
        slots = round_up(len(order), PANEL)
        center_at, slot_of = np.full(slots, -1, np.int32), np.zeros(k, np.int32)
        center_at[: len(order)], used = order, np.flatnonzero(order >= 0)
        slot_of[order[used]] = used
        self.panels = CenterPanels(
            packed=aligned((slots // PANEL, quantizer.pitch // DEPTH, PANEL, DEPTH), np.int16),
            offsets=aligned(
                (slots // PANEL, quantizer.is_int8 * quantizer.pitch // RUN, PARTIALS), PARTIAL
            ),
            plain=aligned((slots, round_up(quantizer.pitch, PADDING_WORDS)), np.int16),
            stats=np.zeros((STATS, slots), np.float32),
            center_at=center_at,
            exact=np.empty((0, 0)),
        )
        drifts = np.zeros(k, np.float32), np.zeros(len(self._firsts), np.float32)
        self.groups = CenterGroups(size, (1 << (size - 1).bit_length()) - 1, slot_of, *drifts)
        self._moved = encoding_space(quantizer, 1)[0]

    def place(self, exact: Array) -> None:
        self.panels = self.panels._replace(exact=exact)
        pack_centers(self.quantizer, self.panels, self._moved)

    def note_drift(self, drift: Array) -> None:
        self.groups.center_drift[:] = drift
        self.groups.drift[:] = np.maximum.reduceat(drift[self._order], self._firsts)


class GroupedCenters(PackedCenters):
    """The centers of each group fill whole panels. Without `parents` there is one group."""

    def __init__(self, quantizer: Quantizer, exact: Array, parents: Array | None = None) -> None:
        parents = np.zeros(len(exact), int) if parents is None else parents
        sizes, members = np.bincount(parents), np.argsort(parents, kind="stable")
        gaps = -sizes % PANEL
        self.starts = np.append(0, np.cumsum(sizes + gaps))  # Each group's first slot.
        order = np.full(self.starts[-1], -1)
        order[np.arange(len(exact)) + np.repeat(np.cumsum(gaps) - gaps, sizes)] = members
        super().__init__(quantizer, len(exact), order, len(order))
        self.place(exact)
        self.prices = np.zeros(len(exact) + 1)  # The last is for an empty place.

    def charge(self, prices: Array) -> None:
        """Add them to the screen's bounds, less their share of its roundings."""
        self.prices[:-1], quantizer = prices, self.quantizer
        with np.errstate(over="ignore"):
            scaled = np.minimum(self.prices[self.panels.center_at] * quantizer.unit**2, 1e30)
        lowered = scaled - np.abs(scaled) * quantizer.slack
        self.panels.stats[NORM] += np.where(scaled > -1e30, lowered, -1e38)


def as_exact(centers: Array) -> Array:
    """Padded float64. Centers that are so already are not copied, unless they are few."""
    shape = (len(centers), round_up(centers.shape[1], 8))
    is_fit = centers.shape == shape and centers.flags.carray and centers.dtype == np.float64
    if is_fit and (centers.nbytes > WORTH_ALIGNING or not centers.ctypes.data % CACHE_LINE):
        return centers
    exact = aligned(shape, np.float64)
    exact[:, : centers.shape[1]] = centers
    return exact


def encoding_space(quantizer: Quantizer, rows: int) -> Array:
    return aligned((rows, round_up(len(quantizer.origin), 2 * RUN)), np.float32)
