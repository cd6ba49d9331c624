"""Rows and centers that are on the GPU, and the steps from them to labels and sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamkm.core.errors import StreamkmError
from streamkm.kernels import cuda
from streamkm.kernels.cuda import cdiv

TILE = 256  # Centers that meet the rows at a time.
SHAPE = {"size": 128, "tile": TILE, "num_warps": 8, "num_stages": 3}
MARGIN_FACTOR = 1.002  # Covers the product of the two errors, and the roundings in a margin.
ACCUMULATOR_LANES = 256
MOST_CENTER_VALUES = 2**31  # The screen finds a center's code by an int32 offset.
BYTES_PER_PAIR = 64  # For a row and a center that the screen leaves open.


def pitch_for(width: int) -> int:
    step = _step(width)
    return cdiv(width, step) * step


def _step(width: int) -> int:
    return min(max(1 << (width - 1).bit_length(), 16), 64)


def add_exactly(accumulator: Tensor, values: Tensor) -> None:
    parts = accumulator.new_zeros((ACCUMULATOR_LANES, len(accumulator)))
    cuda.add_exactly[cdiv(len(values), ACCUMULATOR_LANES),](
        values, parts, len(values), len(accumulator), ACCUMULATOR_LANES
    )
    accumulator += parts.sum(0)


class DeviceCodes(NamedTuple):
    values: Tensor  # (count, pitch) float16
    stats: Tensor  # (count, 4) float32

    @classmethod
    def empty(cls, count: int, width: int, device: torch.device) -> "DeviceCodes":
        values = torch.empty((count, pitch_for(width)), dtype=torch.half, device=device)
        return cls(values, values.new_empty((count, 4), dtype=torch.float))


@dataclass(frozen=True)
class DeviceRows:
    """Stored rows, and what normalizes them."""

    stored: Tensor
    standard: Tensor | None = None  # (2, d): means and inverse deviations
    weights: Tensor | None = None
    factors: Tensor | None = None  # (count,): inverse lengths

    def weigh(self, values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return values if self.weights is None else values * self.weights[rows]

    def with_unit_length(self) -> "DeviceRows":
        rows = torch.arange(len(self.stored), device=self.stored.device)
        origin = self.stored.new_zeros(self.stored.shape[1], dtype=torch.float64)
        lengths = self.distances(rows, origin, torch.zeros_like(rows, dtype=torch.int32)).sqrt()
        return replace(self, factors=torch.ones_like(lengths) / lengths.where(lengths > 0, 1.0))

    def encode(self, quantizer: Tensor, into: DeviceCodes | None = None) -> DeviceCodes:
        count, width = self.stored.shape
        codes, pitch = into or DeviceCodes.empty(count, width, quantizer.device), pitch_for(width)
        cuda.encode[cdiv(count, 8),](
            *self._read_options, quantizer, *codes, cuda.SLACK, count, width, pitch, 8, _step(width)
        )
        return codes

    def distances(self, rows: Tensor, centers: Tensor, labels: Tensor) -> Tensor:
        out, width = centers.new_empty(len(rows)), self.stored.shape[1]
        cuda.distances[cdiv(len(rows), 32),](
            *self._read_options,
            rows,
            centers,
            labels,
            out,
            len(rows),
            width,
            32,
            enable_fp_fusion=False,
        )
        return out

    def move(self, rows: Tensor, old: Tensor, new: Tensor, rounders: Tensor, sums: Tensor) -> None:
        _, limbs, pitch = sums.shape
        sizes, step = (len(rows), self.stored.shape[1], pitch, limbs), _step(pitch)
        cuda.move[cdiv(len(rows), 8), cdiv(pitch, step)](
            *self._read_options,
            rows,
            self.weights,
            old,
            new,
            rounders,
            sums,
            *sizes,
            8,
            step,
            enable_fp_fusion=False,
        )

    @property
    def _read_options(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.stored, self.standard, self.factors


class DeviceCenters:
    def __init__(self, exact: Tensor, quantizer: Tensor, room: int) -> None:
        """`room` is the bytes that one call may use for open pairs."""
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
        self._shape = {"pitch": pitch_for(width), "step": _step(width), **SHAPE}
        self._most_pairs = max(min(room // BYTES_PER_PAIR, 1 << 29), k)

    def screen(self, codes: DeviceCodes) -> tuple[Tensor, Tensor, Tensor]:
        """The labels, states and cutoffs of `kernels.cuda.screen`."""
        count = len(codes.values)
        kinds = (torch.int32, torch.int8, torch.float32)
        labels, states, cutoffs = (codes.values.new_empty(count, dtype=kind) for kind in kinds)
        cuda.screen[cdiv(count, SHAPE["size"]),](
            *codes,
            *self._screening,
            cuda.SLACK,
            labels,
            states,
            cutoffs,
            count,
            self._slots,
            **self._shape,
        )
        return labels, states, cutoffs

    def unsure(self, codes: DeviceCodes, labels: Tensor) -> Tensor:
        """The rows for which the screen alone does not confirm these labels."""
        guesses, states, _ = self.screen(codes)
        return ((guesses != labels) | (states == cuda.OPEN.value)).nonzero()[:, 0]

    def nearest(self, device_rows: DeviceRows, codes: DeviceCodes) -> Tensor:
        """Labels by the definition."""
        labels, states, cutoffs = self.screen(codes)
        waiting = [(states == cuda.OPEN.value).nonzero()[:, 0]]
        while waiting:
            rows = waiting.pop()
            if (pairs := self._candidates(codes, rows, cutoffs)) is None:
                waiting += rows.chunk(2)
                continue
            places, candidates = pairs[0].long(), pairs[1]
            squared = device_rows.distances(rows[places], self.exact, candidates)
            least = squared.new_full(rows.shape, torch.inf).scatter_reduce(
                0, places, squared, "amin"
            )
            tied = candidates.where(squared == least[places], self._slots)
            labels[rows] = tied.new_full(rows.shape, self._slots).scatter_reduce(
                0, places, tied, "amin"
            )
        return labels

    def measure(self, device_rows: DeviceRows, labels: Tensor) -> Tensor:
        rows = torch.arange(len(labels), device=labels.device)
        return device_rows.distances(rows, self.exact, labels.clamp(min=0)).where(
            labels >= 0, torch.nan
        )

    def _candidates(self, codes: DeviceCodes, rows: Tensor, cutoffs: Tensor) -> Tensor | None:
        """The open pairs (2, pairs) of a place in `rows` and a center; None if they do not fit."""
        room = min(self._most_pairs, max(8 * len(rows), 1 << 20, self._slots))
        pairs, found = rows.new_empty((2, room), dtype=torch.int32), rows.new_zeros(1)
        cuda.list_candidates[cdiv(len(rows), SHAPE["size"]), self._slots // TILE](
            *codes,
            *self._screening,
            rows,
            cutoffs,
            pairs,
            found,
            room,
            len(rows),
            self._slots,
            **self._shape,
        )
        return pairs[:, :count] if (count := int(found)) <= room else None
