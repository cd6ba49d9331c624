"""Rows and centers that are on the GPU, and the steps from them to labels and sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamkm.kernels import cuda
from streamkm.kernels.cuda import cdiv

TILE = 128  # Centers that meet the rows at a time.
SHAPE = {"size": 128, "tile": TILE, "num_warps": 4, "num_stages": 3}
MARGIN_FACTOR = 1.002  # Covers the product of the two errors, and the roundings in a margin.
BYTES_PER_PAIR = 64  # At worst, for a row and a center that the screen leaves open.


def pitch_for(width: int) -> int:
    step = _step(width)
    return cdiv(width, step) * step


def _step(width: int) -> int:
    return min(max(1 << (width - 1).bit_length(), 16), 64)


class Codes(NamedTuple):
    values: Tensor  # (count, pitch) float16
    figures: Tensor  # (count, 4) float32

    def part(self, rows: slice) -> "Codes":
        return Codes(self.values[rows], self.figures[rows])


@dataclass(frozen=True)
class Batch:
    """Stored rows, and what normalizes them."""

    stored: Tensor
    standard: Tensor | None = None  # (2, d): means and inverse deviations
    factors: Tensor | None = None  # (count,): inverse lengths

    def with_unit_length(self) -> "Batch":
        rows = torch.arange(len(self.stored), device=self.stored.device)
        origin = self.stored.new_zeros(self.stored.shape[1], dtype=torch.float64)
        lengths = self.distances(rows, origin, torch.zeros_like(rows, dtype=torch.int32)).sqrt()
        return replace(self, factors=torch.ones_like(lengths) / lengths.where(lengths > 0, 1.0))

    def encode(self, frame: Tensor, into: Codes | None = None) -> Codes:
        count, width = self.stored.shape
        new, pitch = self.stored.new_empty, pitch_for(width)
        codes = into or Codes(new((count, pitch), dtype=torch.half), new((count, 4), dtype=torch.float))
        cuda.encode[cdiv(count, 8),](
            *self._reading, frame, *codes, cuda.SLACK, count, width, pitch, 8, _step(width)
        )
        return codes

    def distances(self, rows: Tensor, centers: Tensor, labels: Tensor) -> Tensor:
        out, width = centers.new_empty(len(rows)), self.stored.shape[1]
        cuda.distances[cdiv(len(rows), 32),](
            *self._reading, rows, centers, labels, out, len(rows), width, 32, enable_fp_fusion=False
        )
        return out

    def move(
        self, rows: Tensor, weights: Tensor | None, labels: tuple[Tensor, Tensor], rounders: Tensor, sums: Tensor
    ) -> None:
        """From the clusters `labels[0]` to `labels[1]`."""
        _, limbs, pitch = sums.shape
        sizes, step = (len(rows), self.stored.shape[1], pitch, limbs), _step(pitch)
        cuda.move[cdiv(len(rows), 8), cdiv(pitch, step)](
            *self._reading, rows, weights, *labels, rounders, sums, *sizes, 8, step, enable_fp_fusion=False
        )

    @property
    def _reading(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.stored, self.standard, self.factors


class Centers:
    def __init__(self, exact: Tensor, frame: Tensor, room: int) -> None:
        """`room` is the bytes that one call may use for open pairs."""
        (k, width), self.exact = exact.shape, exact
        codes, self._slots = Batch(exact).encode(frame), cdiv(k, TILE) * TILE
        figures = codes.figures.new_zeros((2, self._slots))
        figures[1, k:] = cuda.NEVER.value
        figures[:, :k] = codes.figures[:, :2].T
        margin = figures.new_full((2,), MARGIN_FACTOR)
        margin[0] = codes.figures[:, 2].max() + pitch_for(width) * 2.0**-22
        values = torch.nn.functional.pad(codes.values, (0, 0, 0, self._slots - k))
        self._screening = (values, figures, margin)
        self._shape = {"pitch": pitch_for(width), "step": _step(width), **SHAPE}
        self._at_once = max(min(room // BYTES_PER_PAIR, 1 << 30) // self._slots, 1)

    def screen(self, codes: Codes) -> tuple[Tensor, Tensor, Tensor]:
        """The labels, states and cutoffs of `kernels.cuda.screen`."""
        count = len(codes.values)
        kinds = (torch.int32, torch.int8, torch.float32)
        labels, states, cutoffs = (codes.values.new_empty(count, dtype=kind) for kind in kinds)
        cuda.screen[cdiv(count, SHAPE["size"]),](
            *codes, *self._screening, cuda.SLACK, labels, states, cutoffs, count, self._slots, **self._shape
        )
        return labels, states, cutoffs

    def nearest(self, batch: Batch, codes: Codes) -> Tensor:
        """Labels by the definition."""
        labels, states, cutoffs = self.screen(codes)
        undecided = (states == cuda.OPEN.value).nonzero()[:, 0]
        for start in range(0, len(undecided), self._at_once):
            rows = undecided[start : start + self._at_once]
            labels[rows] = self._settle(batch, codes, rows, cutoffs)
        return labels

    def _settle(self, batch: Batch, codes: Codes, rows: Tensor, cutoffs: Tensor) -> Tensor:
        marks = rows.new_empty((len(rows), self._slots), dtype=torch.bool)
        cuda.mark_rivals[cdiv(len(rows), SHAPE["size"]), self._slots // TILE](
            *codes, *self._screening, rows, cutoffs, marks, len(rows), self._slots, **self._shape
        )
        places, rivals = marks.nonzero().T
        rivals = rivals.int().contiguous()
        squared = batch.distances(rows[places], self.exact, rivals)
        least = squared.new_full((len(rows),), torch.inf).scatter_reduce(0, places, squared, "amin")
        tied = rivals.where(squared == least[places], self._slots)
        return tied.new_full((len(rows),), self._slots).scatter_reduce(0, places, tied, "amin")
