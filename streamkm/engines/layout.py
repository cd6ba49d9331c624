"""Laying out arrays as the kernels want them."""

import math

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.geometry import padded
from streamkm.kernels import codes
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
)


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, since a load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def encoding_space(frame: Frame) -> Array:
    return aligned((round_up(len(frame.origin), 2 * RUN),), np.float32)


def pack(frame: Frame, centers: Array, order: Array) -> Panels:
    slots = round_up(len(order), PANEL)
    center_at = np.full(slots, -1, np.int32)
    center_at[: len(order)] = order
    panels = Panels(
        packed=aligned((slots // PANEL, frame.pitch // DEPTH, PANEL, DEPTH), np.int16),
        offsets=aligned((slots // PANEL, frame.coarse * frame.pitch // RUN, PARTIALS), PARTIAL),
        plain=aligned((slots, round_up(frame.pitch, OVERRUN)), np.int16),
        figures=np.zeros((FIGURES, slots), np.float32),
        center_at=center_at,
        exact=padded(centers),
    )
    codes.pack_centers(frame, panels, encoding_space(frame))
    return panels
