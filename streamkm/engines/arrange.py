"""Getting centers ready for the screen: a frame for the codes, groups, and panels."""

import math

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.geometry import padded
from streamkm.kernels import codes
from streamkm.kernels.codes import DEPTH, OVERRUN, PANEL, Frame, Panels


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, since a load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def origin_and_unit(probe: Array) -> tuple[Array, float]:
    """The middle of some typical rows, and a power of two that makes their spread about one.

    Any choice gives the right answer. A good one makes codes precise, so outliers are left out.
    """
    spreads = np.abs(probe - np.median(probe, axis=0)).max(axis=1)
    moved = spreads[spreads > 0]
    typical = float(np.median(moved)) if len(moved) else 1.0
    origin = probe[spreads <= max(16 * typical, spreads.min())].mean(axis=0)
    return origin, math.ldexp(1.0, min(-math.frexp(typical)[1], 450))


def make_frame(probe: Array) -> Frame:
    origin, unit = origin_and_unit(probe)
    width = len(origin)
    return Frame(padded(origin), unit, round_up(width, DEPTH), codes.margin_for(width), codes.SLACK)


def group_nearby(centers: Array, size: int) -> Array:
    """An order of the centers in which each run of `size` lies close together."""
    if len(centers) <= size:
        return np.arange(len(centers))
    offsets = centers - centers.mean(axis=0)
    offsets = (offsets / (np.abs(offsets).max() or 1.0)).astype(np.float32)
    order, waiting = [], [np.arange(len(centers))]
    while waiting:
        members = waiting.pop()
        if len(members) <= size:
            order.append(members)
            continue
        ranked = members[np.argsort(_principal_scores(offsets[members]))]
        half = -(-len(members) // size) // 2 * size
        waiting += [ranked[half:], ranked[:half]]
    return np.concatenate(order)


def _principal_scores(points: Array) -> Array:
    """Roughly, each point's place along the direction of most spread."""
    points = points - points.mean(axis=0)
    scores = np.einsum("ij,j", points, points[0] - points[-1])
    for _ in range(3):
        axis = np.einsum("ij,i", points, scores / (np.abs(scores).max() or 1))
        scores = np.einsum("ij,j", points, axis)
    return scores


def pack(frame: Frame, centers: Array, order: Array) -> Panels:
    slots = round_up(len(order), PANEL)
    center_at = np.full(slots, -1, np.int32)
    center_at[: len(order)] = order
    panels = Panels(
        packed=aligned((slots // PANEL, frame.pitch // DEPTH, PANEL, DEPTH), np.int16),
        plain=aligned((slots, round_up(frame.pitch, OVERRUN)), np.int16),
        steps=np.empty(slots, np.float32),
        norms=np.empty(slots, np.float32),
        center_at=center_at,
        exact=padded(centers),
    )
    codes.pack_centers(frame, panels, np.empty_like(frame.origin))
    return panels
