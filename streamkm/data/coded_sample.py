"""A sample in the compact form that the default initializer works on. Rows stay on their ranks."""

import math
from collections.abc import Iterator

import numpy as np

from streamkm.core.arrays import TYPICAL_ROWS, TYPICAL_VALUES, Array, aligned, round_up
from streamkm.core.distance import padded
from streamkm.core.exact_sums import new_accumulator, rounded_value
from streamkm.core.rng import CounterRng
from streamkm.data.dataset import Dataset
from streamkm.engines.cpu.quantizer_choice import origin_and_unit
from streamkm.engines.interface import Block
from streamkm.kernels.cpu.accumulate import add_all_exactly
from streamkm.kernels.cpu.raw_rows import raw_rows
from streamkm.kernels.search.arrays import LANES, ROW_FIGURES, Format, SampleRows
from streamkm.kernels.search.encoding import encode_sample

LIGHTEST = 2.0**-20  # Of the mean weight. Weights are multiples of it, so their sums are exact.


class CodedSample:
    """Rows are shifted by `origin` and multiplied by `unit`, and weights are about 1."""

    def __init__(
        self, rows: Dataset, is_int8: bool, runs: int, batches: int, rng: CounterRng
    ) -> None:
        """A sweep will arrange the rows in at most `runs` runs of one cluster."""
        self.rows, self.runtime, count = rows, rows.blocks.runtime, rows.blocks.count
        self.origin, self.unit = np.zeros(rows.width), 1.0
        if not rows.config.spherical:
            typical = min(TYPICAL_ROWS, TYPICAL_VALUES // rows.width + 3)
            indices = rng.child("typical").integers(rows.count, typical)
            self.origin, self.unit = origin_and_unit(rows.rows_at(indices))
        width = round_up(rows.width, 8)
        pitch = width // 4 if is_int8 else rows.width
        self.form = Format(is_int8, width, pitch, rows.config.spherical, 0.0)
        self._words = self.runtime.scratch.zeros((count, pitch), np.int32)
        figures = np.empty((count, ROW_FIGURES), np.float32)
        keys, self.labels = np.empty(count, np.uint32), np.empty(count, np.int32)
        self.mean_weight = 1.0
        if rows.weights is not None:
            self.mean_weight = self._total(rows.weights[:]) / rows.count
        totals = self._encode(figures, keys, rng)
        self.form = self.form._replace(rounder=math.ldexp(6.0, math.frexp(totals[0])[1]))
        # The loss if no cluster explained anything, and the part of it that is int8's rounding.
        self.total_loss, self.noise = totals[1], totals[2] * rows.width / 12 if is_int8 else 0.0

        self.share = 0.0
        most = self.runtime.memory.paged_bytes // (4 * pitch) if self._words.in_file else count
        step = max(most, 1)
        self._slices = [slice(at, min(at + step, count)) for at in range(0, count or 1, step)]
        per_row = figures, keys, self.labels
        self._parts = [self._part(own, per_row, runs, batches) for own in self._slices]
        self.no_rows = self._parts[0]  # For the steps that read only the clusters.
        self.is_whole = len(self._parts) == 1 and self.runtime.comm.size == 1

    def admit(self, share: float) -> None:
        """From now on, this share of the rows takes part. A larger share keeps the earlier rows."""
        if share != self.share:
            chosen = (np.flatnonzero(part.keys < share * 2**32) for part in self._parts)
            pairs = zip(self._parts, chosen, strict=True)
            self._parts = [part._replace(active=rows.astype(np.int32)) for part, rows in pairs]
            self.share = share

    def list_choices(self, wanted: bool) -> None:
        """If so, a sweep only lists where each row could go."""
        self._parts = [
            SampleRows._make([*p[:-2], *_choices(wanted * len(p.rows))]) for p in self._parts
        ]

    def parts(self) -> Iterator[SampleRows]:
        """Codes that are in a scratch file come into memory one part at a time."""
        for rows, part in zip(self._slices, self._parts, strict=True):
            yield part._replace(words=self._words[rows]) if self._words.in_file else part

    def _part(self, rows: slice, per_row: tuple[Array, ...], runs: int, batches: int) -> SampleRows:
        tiles = (rows.stop - rows.start) // LANES + min(runs, rows.stop - rows.start) + 1
        lanes = [aligned((tiles * LANES,), kind) for kind in "iiiiff"]
        words = self._words[slice(0, 0) if self._words.in_file else rows]
        sizes = [np.zeros(size, np.int32) for size in (0, batches + 1, tiles)]
        fields = [self.rows.first + rows.start, words, *(values[rows] for values in per_row)]
        return SampleRows._make([*fields, *sizes, *lanes, *_choices(0)])

    def _encode(self, figures: Array, keys: Array, rng: CounterRng) -> list[float]:
        """Also gives the weighted sums of the rows' largest values, losses and squared scales."""
        origin, sample = padded(self.origin), self.rows

        def encode(block: Block) -> Array:
            rows, count = raw_rows(block.stored, sample.config.normalization), len(block.stored)
            stats, row = np.empty((count, 3)), np.zeros(self.form.width)
            encode_sample(rows, origin, self.unit, self.form, self._words[block.rows], stats, row)
            scales, norms, peaks = stats.T
            steps = np.rint(sample.weights_of(block.rows) / self.mean_weight / LIGHTEST)
            weights = (np.maximum(steps, 1) * LIGHTEST).astype(np.float32)
            for column, values in enumerate((scales, norms, weights)):
                figures[block.rows, column] = values
            keys[block.rows] = rng.uniform(count, sample.first + block.rows.start) * 2**32
            totals = new_accumulator(3)
            for total, terms in zip(
                totals, (peaks, norms + self.form.spherical, scales**2), strict=True
            ):
                add_all_exactly(total, weights * terms)
            return totals

        self.runtime.comm.allreduce(totals := sum(sample.map(encode), new_accumulator(3)))
        return [*map(rounded_value, totals)]

    def _total(self, values: Array) -> float:
        add_all_exactly(accumulator := new_accumulator(), values)
        self.runtime.comm.allreduce(accumulator)
        return rounded_value(accumulator)


def _choices(lanes: int) -> tuple[Array, Array]:
    return np.zeros((lanes, 2), np.int32), np.zeros((lanes, 2), np.float32)
