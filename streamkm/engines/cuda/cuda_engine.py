"""Assignments on a GPU: a screen on the tensor cores, and exact distances for what it leaves."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB, format_size
from streamkm.core.errors import StreamkmError
from streamkm.core.exact_sums import ACCUMULATOR_SIZE, FixedPoint
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.cpu_engine import CpuEngine
from streamkm.engines.cpu.quantizer_choice import origin_and_unit
from streamkm.engines.cuda.device_arrays import DeviceCenters, DeviceCodes, DeviceRows, DeviceSums
from streamkm.engines.cuda.gpu import Gpu
from streamkm.engines.cuda.transfers import (
    STREAMS,
    Transfers,
    longest_block,
    make_plan,
    working_bytes_per_row,
)
from streamkm.engines.interface import Assigner, Block, ClusterSums, Probing, RowSource, TopK
from streamkm.kernels.cuda import LANES
from streamkm.runtime.passes import Pass
from streamkm.runtime.scratch import ScratchArray
from streamkm.runtime.thread_pool import ThreadPool

STAGED_PASSES = (
    2  # Locking pages pays only if more passes follow, and a default fit seldom has any.
)


class CudaEngine(CpuEngine):
    """What only initializers, `--top` and `--probes` need is left to the CPU."""

    def __init__(
        self, rows: RowSource, normalization: Normalization, typical_rows: Array, gpu: Gpu
    ) -> None:
        super().__init__(rows, normalization, typical_rows)
        self.gpu, standard = gpu, normalization.padded_columns[:, : rows.width]
        with gpu.stream():
            self.gpu_quantizer = gpu.upload(np.append(*origin_and_unit(typical_rows)))
            self._standard = gpu.upload(standard) if standard.size else None

    def assigner(
        self, weights: ScratchArray | None, fixed_point: FixedPoint, probes: bool
    ) -> Assigner:
        if probes:
            return super().assigner(weights, fixed_point, probes)
        return CudaAssigner(self, weights, fixed_point)

    def top_k(
        self, centers: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        if m > 1 or probing or prices is not None:
            return super().top_k(centers, m, probing, prices)
        self.spare_room(len(centers), 0, self.rows.runtime.pool.threads)
        with self.gpu.stream():
            packed = DeviceCenters(self.gpu.upload(centers), self.gpu_quantizer)

        def nearest(block: Block, limits: Array | None) -> tuple[Array, Array]:
            with self.gpu.stream():
                rows = self.device_rows_of(self.gpu.upload(block.stored))
                found = packed.nearest(rows, rows.encode(self.gpu_quantizer))
                labels, squared = (
                    found.cpu().numpy(),
                    rows.measure(packed.exact, found).cpu().numpy(),
                )
            within = squared < (np.inf if limits is None else limits)
            return np.where(within, labels, -1)[:, None], np.where(within, squared, np.nan)[:, None]

        return nearest

    def spare_room(self, k: int, sums_bytes: int, blocks: int) -> int:
        """What is free beyond the centers, their sums, and so many blocks."""
        longest = longest_block(self.rows)
        centers = (k + 256) * (16 * self.rows.width + 256)
        needed = blocks * (longest * working_bytes_per_row(self.rows) + MIB) + sums_bytes + centers
        if needed > self.gpu.free:
            raise StreamkmError(
                f"{k:,} centers and the blocks in progress need {format_size(needed)} on the GPU, "
                f"and {format_size(self.gpu.limit)} is allowed. Raise --device-memory."
            )
        return self.gpu.free - needed

    def device_rows_of(self, stored: Tensor, weights: Tensor | None = None) -> DeviceRows:
        device_rows = DeviceRows(stored, self._standard, weights)
        return device_rows.with_unit_length() if self.normalization.unit_length else device_rows


class CudaAssigner(Assigner):
    """What stays on the GPU is kept by the first row of its slab."""

    def __init__(
        self, engine: CudaEngine, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(engine.rows, weights, fixed_point)
        self._engine, self._gpu, self._passes = engine, engine.gpu, 0
        self._transfers = Transfers(engine.gpu, engine.rows)
        self._streams = ThreadPool(STREAMS, engine.rows.runtime.comm.check)
        self._kept_rows: dict[int, DeviceRows] = {}
        self._kept_codes: dict[int, DeviceCodes] = {}
        self._kept_labels: dict[int, Tensor] = {}

    def start_over(self, k: int) -> None:
        shape = (2, LANES.value, ACCUMULATOR_SIZE)

        def pinned(size: int) -> Array:
            spare = self._engine.spare_room(k, 8 * (size + np.prod(shape)), blocks=STREAMS + 1)
            if not len(self.centers):
                self._plan = make_plan(self.rows, int(spare))
            self._pinned = self._gpu.pinned(size, torch.int64)
            return self._pinned.numpy()

        self._kept_labels.clear()
        with self._gpu.stream():
            self._host_sums = sums = self.new_sums(k, pinned)
            self._totals = self._gpu.empty(sums.buffer.size, dtype=torch.int64).zero_()
            self._accumulators, moves, counts, limbs = self._totals.split(
                [part.size for part in (sums.accumulators, sums.moves, sums.counts, sums.limbs)]
            )
            lanes, rounders = (
                self._totals.new_zeros(shape),
                self._gpu.upload(self.fixed_point.rounders),
            )
            self._sums = DeviceSums(lanes, counts, moves, rounders, limbs.view(sums.limbs.shape))

    def clear_last_pass(self) -> None:
        with self._gpu.stream():
            self._totals[: self._host_sums.of_last_pass.size].zero_()

    def add(self, start: int, values: Array) -> None:
        with self._gpu.stream():
            self._totals[start : start + len(values)] += self._gpu.upload(values)

    def sums(self) -> ClusterSums:
        with self._gpu.stream():
            self._accumulators += self._sums.accumulators.sum(1).ravel()
            self._sums.accumulators.zero_()
            self._pinned.copy_(self._totals, non_blocking=True)
        return self._host_sums

    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        with self._gpu.stream():
            packed = DeviceCenters(self._gpu.upload(self.centers), self._engine.gpu_quantizer)
        # A pass that resumes has only parts of slabs, so it neither uses nor keeps anything.
        keeps = not resumable.is_resumed
        keeps_labels = keeps and self._plan.keeps_labels
        if not keeps:
            for kept in (self._kept_rows, self._kept_codes, self._kept_labels):
                kept.clear()

        def work(fetched: tuple[slice, DeviceRows]) -> None:
            slab, rows = fetched
            with resumable.working(slab), self._gpu.stream():
                if (before := self._kept_labels.get(slab.start)) is None:
                    before = self._gpu.upload(self.labels[slab])
                if given is None:
                    labels = packed.nearest(rows, self._codes_of(slab, rows, keeps))
                else:
                    labels = self._gpu.upload(given[slab])
                rows.move(packed.exact, before, labels, self._sums)
                if keeps_labels:
                    self._kept_labels[slab.start] = before.copy_(labels)
                if measure:
                    squared = rows.measure(packed.exact, labels, self._sums.accumulators[0])
                    self._gpu.download(squared, self.squared[slab])
                if measure or resumable.may_save or not keeps_labels:
                    self._gpu.download(labels, self.labels[slab])

        list(self._streams.stream(work, self._slabs(resumable)))
        self._passes += 1

    def _codes_of(self, slab: slice, rows: DeviceRows, keeps: bool) -> DeviceCodes:
        codes = self._kept_codes.get(slab.start) or rows.encode(self._engine.gpu_quantizer)
        if keeps and self._plan.keeps_codes:
            self._kept_codes[slab.start] = codes
        return codes

    def _slabs(self, resumable: Pass) -> Iterator[tuple[slice, DeviceRows]]:
        is_whole = not resumable.is_resumed
        for slab in chain.from_iterable(map(resumable.pending, self._plan.slabs)):
            if rows := self._kept_rows.get(slab.start):
                self.rows.runtime.progress.advance(slab.stop - slab.start)
            else:
                stays = is_whole and slab.start in self._plan.kept
                is_recurring = is_whole and not stays and self._passes >= STAGED_PASSES
                stored = self._transfers.fetch(slab, is_recurring)
                with self._gpu.stream():
                    weights = None if self.weights is None else self._gpu.upload(self.weights[slab])
                    rows = self._engine.device_rows_of(stored, weights)
                if stays:
                    self._kept_rows[slab.start] = rows
            yield slab, rows
