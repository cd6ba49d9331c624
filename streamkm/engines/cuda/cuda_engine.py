"""Assignments on a GPU: a screen on the tensor cores, and exact distances for what it leaves."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB, format_size
from streamkm.core.errors import StreamkmError
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.cpu_engine import CpuEngine
from streamkm.engines.cuda.device_arrays import DeviceCenters, DeviceCodes, DeviceRows, add_exactly
from streamkm.engines.cuda.gpu import Gpu
from streamkm.engines.cuda.transfers import (
    BlockSelection,
    PinnedStaging,
    longest_block,
    make_plan,
    working_bytes_per_row,
)
from streamkm.engines.interface import (
    Assigner,
    Block,
    ClusterSums,
    Engine,
    Labeller,
    Probing,
    RowSource,
    TopK,
)
from streamkm.runtime.passes import Pass
from streamkm.runtime.scratch import ScratchArray


class CudaEngine(CpuEngine):
    """What only initializers, `--top`, `--probes` and prices need is left to the CPU."""

    def __init__(
        self, rows: RowSource, normalization: Normalization, typical_rows: Array, gpu: Gpu
    ) -> None:
        super().__init__(rows, normalization, typical_rows)
        self.gpu, standard = gpu, normalization.padded_columns[:, : rows.width]
        with gpu.stream():
            self.gpu_quantizer = gpu.upload(np.append(*self._screening.origin_and_unit))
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
        threads = self.rows.runtime.pool.threads
        room = self.spare_room(len(centers), 0, threads) // threads
        with self.gpu.stream():
            packed_centers = DeviceCenters(self.gpu.upload(centers), self.gpu_quantizer, room)

        def nearest(block: Block, limits: Array | None) -> tuple[Array, Array]:
            with self.gpu.stream():
                device_rows = self.device_rows_of(self.gpu.upload(block.stored))
                found = packed_centers.nearest(device_rows, device_rows.encode(self.gpu_quantizer))
                labels = found.cpu().numpy()
                squared = packed_centers.measure(device_rows, found).cpu().numpy()
            within = squared < (np.inf if limits is None else limits)
            return np.where(within, labels, -1)[:, None], np.where(within, squared, np.nan)[:, None]

        return nearest

    def labeller(
        self, centers: Array, probing: Probing | None, prices: Array | None = None
    ) -> Labeller:
        """Through `top_k`, since the CPU engine's own way would leave the GPU idle."""
        return Engine.labeller(self, centers, probing, prices)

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
    def __init__(
        self, engine: CudaEngine, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(engine.rows, weights, fixed_point)
        self._engine = engine
        self._gpu = engine.gpu
        self._staging = PinnedStaging(engine.gpu, engine.rows)
        self._encoded = False
        self._kept_rows: DeviceRows | None = None
        self._kept_labels: Tensor | None = None
        self._worker = ThreadPoolExecutor(1, "streamkm-gpu")
        with self._gpu.stream():
            self._rounders = self._gpu.upload(fixed_point.rounders)

    def start_over(self, k: int) -> None:
        def pinned(size: int) -> Array:
            self._spare = self._engine.spare_room(k, 8 * size, blocks=2)
            self._pinned = self._gpu.pinned(size, torch.int64)
            return self._pinned.numpy()

        with self._gpu.stream():
            self._host_sums = sums = self.new_sums(k, pinned)
            self._totals = self._gpu.empty(sums.buffer.size, dtype=torch.int64).zero_()
            parts = (sums.accumulators, sums.moves, sums.counts, sums.limbs)
            flat = self._totals.split([part.size for part in parts])
            views = (values.view(part.shape) for values, part in zip(flat, parts, strict=True))
            self._accumulators, self._moves, self._counts, self._sums = views
            self._for_pairs, self._kept_labels = self._spare // 8, None
            if not len(self.centers):
                self._whole_plan = plan = make_plan(self.rows, self._spare - self._for_pairs)
                self._kept_codes = DeviceCodes.empty(plan.coded, self.rows.width, self._gpu.device)

    def clear_last_pass(self) -> None:
        with self._gpu.stream():
            self._totals[: self._host_sums.of_last_pass.size].zero_()

    def add(self, start: int, values: Array) -> None:
        with self._gpu.stream():
            self._totals[start : start + len(values)] += self._gpu.upload(values)

    def sums(self) -> ClusterSums:
        with self._gpu.stream():
            self._pinned.copy_(self._totals, non_blocking=True)
        return self._host_sums

    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        self._plan, self._resumable, self._given = self._whole_plan, resumable, given
        if resumable.is_resumed:  # What stays on the GPU needs a whole pass.
            self._plan = self._plan._replace(resident=False, coded=0)
            self._kept_rows = self._kept_labels = None
        with self._gpu.stream():
            packed_centers = DeviceCenters(
                self._gpu.upload(self.centers), self._engine.gpu_quantizer, self._for_pairs
            )
            selections = self._selections(packed_centers, measure)

        def work(selection: BlockSelection, device_rows: DeviceRows | None) -> None:
            with resumable.working(selection.rows):
                if device_rows:
                    self._assign_selection(selection, device_rows, packed_centers, measure)

        at_work: Future[None] | None = None
        for selection in selections:  # One is fetched while the one before is worked on.
            device_rows = self._fetch(selection)
            if at_work:
                at_work.result()
            at_work = self._worker.submit(work, selection, device_rows)
        if at_work:
            at_work.result()
        self._encoded |= not resumable.is_resumed

    def _selections(self, packed_centers: DeviceCenters, measure: bool) -> list[BlockSelection]:
        """Where the codes are here, only the rows that may move need be sent."""
        resident, transfer_rows, coded = self._plan
        kept = BlockSelection(slice(0, coded))
        rest = map(BlockSelection, self._resumable.pending(slice(coded, self.rows.count)))
        if coded and self._encoded and not resident and not measure:
            labels = torch.from_numpy(self.labels[kept.rows]).to(self._gpu.device)
            kept = BlockSelection(
                kept.rows, packed_centers.unsure(self._kept_codes, labels).cpu().numpy()
            )
        return [
            selection
            for part in (kept, *rest)
            for selection in part.cut(self.rows.slices, transfer_rows)
        ]

    def _fetch(self, selection: BlockSelection) -> DeviceRows | None:
        if self._kept_rows or not selection.size:
            self.rows.runtime.progress.advance(selection.rows.stop - selection.rows.start)
            return self._kept_rows
        stored = self._staging.fetch(selection)
        with self._gpu.stream():
            weights = (
                None if self.weights is None else self._gpu.upload(self.weights[selection.picked])
            )
            return self._engine.device_rows_of(stored, weights)

    def _assign_selection(
        self,
        selection: BlockSelection,
        device_rows: DeviceRows,
        packed_centers: DeviceCenters,
        measure: bool,
    ) -> None:
        with self._gpu.stream():
            before = self._kept_labels
            if before is None:
                before = self._gpu.upload(self.labels[selection.picked])
            codes = self._codes_of(selection, device_rows)
            if self._given is None:
                labels = packed_centers.nearest(device_rows, codes)
            else:
                labels = self._gpu.upload(self._given[selection.picked])
            self._move(device_rows, packed_centers, before, labels)
            if self._plan.resident:
                self._kept_rows, self._kept_labels = device_rows, labels
            if measure or self._resumable.may_save or not self._plan.resident:
                self.labels[selection.picked] = labels.cpu().numpy()
            if measure:
                squared = packed_centers.measure(device_rows, labels)
                add_exactly(self._accumulators[0], device_rows.weigh(squared))
                torch.from_numpy(self.squared[selection.rows]).copy_(squared)

    def _codes_of(self, selection: BlockSelection, device_rows: DeviceRows) -> DeviceCodes:
        if selection.chosen is not None or selection.rows.stop > self._plan.coded:
            return device_rows.encode(self._engine.gpu_quantizer)
        kept = DeviceCodes(*(part[selection.rows] for part in self._kept_codes))
        return kept if self._encoded else device_rows.encode(self._engine.gpu_quantizer, into=kept)

    def _move(
        self, device_rows: DeviceRows, packed_centers: DeviceCenters, before: Tensor, labels: Tensor
    ) -> None:
        """Rows whose labels have changed move between the clusters' sums."""
        moved = (labels != before).nonzero()[:, 0]
        old, new = before[moved], labels[moved]
        device_rows.move(moved, old, new, self._rounders, self._sums)
        self._counts.index_add_(0, new, torch.ones_like(moved))
        self._moves.index_add_(0, new, torch.ones_like(moved))
        if len(old) and old[0] >= 0:  # In the first pass no row has a label yet.
            self._counts.index_add_(0, old, torch.ones_like(moved), alpha=-1)
            self._moves.index_add_(0, old, torch.ones_like(moved))
            gains = device_rows.distances(moved, packed_centers.exact, old)
            gains -= device_rows.distances(moved, packed_centers.exact, new)
            add_exactly(self._accumulators[1], device_rows.weigh(gains, moved))
