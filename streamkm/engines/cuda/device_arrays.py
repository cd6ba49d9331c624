"""Rows and centers that are on the GPU, and the steps from them to labels and sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamkm.core.errors import StreamkmError
from streamkm.core.exact_sums import ACCUMULATOR_SIZE
from streamkm.kernels import cuda
from streamkm.kernels.cuda import cdiv

TILE = 256  # Centers that meet the rows at a time.
SCREEN = {"size": 128, "tile": TILE, "num_warps": 8, "num_stages": 3, "enable_fp_fusion": True}
RECHECK = {"size": 64, "tile": 128, "num_warps": 4, "num_stages": 2}
UNFUSED = {"enable_fp_fusion": False}
MOST_PROGRAMS = 4096  # That share a list.
MARGIN_FACTOR = 1.002  # Covers the product of the two errors, and the roundings in a margin.
MOST_CENTER_VALUES = 2**31  # The screen finds a center's code by an int32 offset.


def pitch_for(width: int) -> int:
    step = _step(width)
    return cdiv(width, step) * step


def _step(width: int) -> int:
    return min(max(1 << (width - 1).bit_length(), 16), 64)


def _empty_list(labels: Tensor) -> Tensor:
    """With room for all these rows."""
    return labels.new_zeros(len(labels) + 1)


class DeviceCodes(NamedTuple):
    values: Tensor  # (count, pitch) float16
    stats: Tensor  # (count, 4) float32


class DeviceSums(NamedTuple):
    """See `ClusterSums`."""

    accumulators: Tensor  # (2, LANES, ACCUMULATOR_SIZE)
    counts: Tensor
    moves: Tensor
    rounders: Tensor
    limbs: Tensor


@dataclass(frozen=True)
class DeviceRows:
    """Stored rows, and what normalizes them."""

    stored: Tensor
    standard: Tensor | None = None  # (2, d): means and inverse deviations
    weights: Tensor | None = None
    factors: Tensor | None = None  # (count,): inverse lengths

    def with_unit_length(self) -> "DeviceRows":
        origin = self.stored.new_zeros(self.stored.shape[1], dtype=torch.float64)
        labels = self.stored.new_zeros(len(self.stored), dtype=torch.int32)
        lengths = self.measure(origin, labels).sqrt()
        return replace(self, factors=torch.ones_like(lengths) / lengths.where(lengths > 0, 1.0))

    def encode(self, quantizer: Tensor) -> DeviceCodes:
        count, width = self.stored.shape
        pitch, step = pitch_for(width), _step(width)
        values = self.stored.new_empty((count, pitch), dtype=torch.half)
        codes, size = (
            DeviceCodes(values, values.new_empty((count, 4), dtype=torch.float)),
            512 // step,
        )
        cuda.encode[cdiv(count, size),](
            *self.reading, quantizer, *codes, cuda.SLACK, count, width, pitch, size, step
        )
        return codes

    def measure(self, centers: Tensor, labels: Tensor, losses: Tensor | None = None) -> Tensor:
        squared = centers.new_empty(len(labels))
        given = self.weights, centers, labels, squared, losses, ACCUMULATOR_SIZE
        cuda.measure[cdiv(len(labels), 32),](
            *self.reading, *given, *self.stored.shape, 32, **UNFUSED
        )
        return squared

    def move(self, centers: Tensor, old: Tensor, new: Tensor, sums: DeviceSums) -> None:
        """Rows whose labels differ change clusters."""
        (count, width), (_, limbs, pitch) = self.stored.shape, sums.limbs.shape
        cuda.list_moved[cdiv(count, 1024),](old, new, moved := _empty_list(new), count, 1024)
        given = self.weights, centers, moved, old, new, sums.accumulators[1], ACCUMULATOR_SIZE
        cuda.move[min(cdiv(count, 16), MOST_PROGRAMS),](
            *self.reading, *given, *sums[1:], width, pitch, limbs, 16, _step(pitch), **UNFUSED
        )

    @property
    def reading(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.stored, self.standard, self.factors


class DeviceCenters:
    def __init__(self, exact: Tensor, quantizer: Tensor) -> None:
        (k, width), self.exact = exact.shape, exact
        self._slots = cdiv(k, TILE) * TILE
        if self._slots * pitch_for(width) > MOST_CENTER_VALUES:
            raise StreamkmError(
                f"{k:,} centers of {width:,} columns are past the GPU's limit of "
                f"{MOST_CENTER_VALUES:,} values. Pass `--device cpu`."
            )
        codes = DeviceRows(exact).encode(quantizer)
        stats = codes.stats.new_zeros((2, self._slots))
        stats[1, k:] = cuda.PADDING_NORM.value
        stats[:, :k] = codes.stats[:, :2].T
        margin = stats.new_full((2,), MARGIN_FACTOR)
        margin[0] = codes.stats[:, 2].max() + pitch_for(width) * 2.0**-22
        values = torch.nn.functional.pad(codes.values, (0, 0, 0, self._slots - k))
        self._screening = (values, stats, margin)
        self._shape = {"slot_count": self._slots, "pitch": pitch_for(width), "step": _step(width)}

    def nearest(self, rows: DeviceRows, codes: DeviceCodes) -> Tensor:
        """Labels by the definition."""
        (count, width), screening = rows.stored.shape, (*codes, *self._screening)
        labels = codes.stats.new_empty(count, dtype=torch.int32)
        found = labels, _empty_list(labels), codes.stats.new_empty(count)
        cuda.screen[cdiv(count, SCREEN["size"]),](
            *screening, cuda.SLACK, *found, count, **self._shape, **SCREEN
        )
        cuda.recheck[cdiv(count, RECHECK["size"]),](
            *rows.reading,
            self.exact,
            *screening,
            *found,
            width,
            **self._shape,
            **RECHECK,
            **UNFUSED,
        )
        return labels
