"""Assignments on a GPU: a screen on the tensor cores, and the definition for what it leaves."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from streamkm.base.arrays import Array
from streamkm.base.engine import Assigner, Block, Ranker, RowSource, Tally
from streamkm.base.errors import StreamkmError
from streamkm.base.normalization import Normalization
from streamkm.base.scratch import ScratchArray
from streamkm.base.sizes import MIB, format_size
from streamkm.base.sums import Grid
from streamkm.engines.cpu import CpuEngine
from streamkm.engines.cuda.batch import Batch, Centers, Codes, enter
from streamkm.engines.cuda.gpu import Gpu
from streamkm.engines.cuda.slabs import Ferry, Slab, bytes_in_hand, longest_block, make_plan
from streamkm.engines.frames import origin_and_unit


class CudaEngine(CpuEngine):
    """What only initializers and `--top` need is left to the CPU."""

    def __init__(
        self, rows: RowSource, normalization: Normalization, probe: Array, gpu: Gpu
    ) -> None:
        super().__init__(rows, normalization, probe)
        self.gpu, standard = gpu, normalization.padded_columns[:, : rows.width]
        with gpu.lane():
            self.gpu_frame = gpu.upload(np.append(*origin_and_unit(probe)))
            self._standard = gpu.upload(standard) if standard.size else None

    def assigner(self, weights: ScratchArray | None, grid: Grid) -> Assigner:
        return CudaAssigner(self, weights, grid)

    def ranker(self, centers: Array, m: int) -> Ranker:
        if m > 1:
            return super().ranker(centers, m)
        threads = self.rows.runtime.workers.threads
        room = self.spare_room(len(centers), 0, threads) // threads
        with self.gpu.lane():
            targets = Centers(self.gpu.upload(centers), self.gpu_frame, room)

        def nearest(block: Block, limits: Array | None) -> tuple[Array, Array]:
            with self.gpu.lane():
                batch = self.batch_of(self.gpu.upload(block.stored))
                found = targets.nearest(batch, batch.encode(self.gpu_frame))
                labels, squared = found.cpu().numpy(), targets.measure(batch, found).cpu().numpy()
            within = squared < (np.inf if limits is None else limits)
            return np.where(within, labels, -1)[:, None], np.where(within, squared, np.nan)[:, None]

        return nearest

    def spare_room(self, k: int, tally_bytes: int, blocks: int) -> int:
        """What is free beyond the centers, the tally, and so many blocks."""
        longest = longest_block(self.rows)
        centers = (k + 256) * (16 * self.rows.width + 256)
        needed = blocks * (longest * bytes_in_hand(self.rows) + MIB) + tally_bytes + centers
        if needed > self.gpu.free:
            raise StreamkmError(
                f"{k:,} centers and the blocks in hand need {format_size(needed)} on the GPU, "
                f"and {format_size(self.gpu.limit)} is allowed. Raise --device-memory."
            )
        return self.gpu.free - needed

    def batch_of(self, stored: Tensor, weights: Tensor | None = None) -> Batch:
        batch = Batch(stored, self._standard, weights)
        return batch.with_unit_length() if self.normalization.unit_length else batch


class CudaAssigner(Assigner):
    def __init__(self, engine: CudaEngine, weights: ScratchArray | None, grid: Grid) -> None:
        super().__init__(engine.rows, weights, grid)
        self._engine, self._gpu, self._ferry = engine, engine.gpu, Ferry(engine.gpu, engine.rows)
        self._k, self._encoded = 0, False
        self._kept_batch: Batch | None = None
        self._kept_labels: Tensor | None = None
        self._worker = ThreadPoolExecutor(1, "streamkm-gpu")
        with self._gpu.lane():
            self._rounders = self._gpu.upload(grid.rounders)

    def assign(self, centers: Array, measure: bool) -> Tally:
        with self._gpu.lane():
            if len(centers) != self._k:
                self._restart(len(centers))
            self._ledgers.zero_()
            targets = Centers(self._gpu.upload(centers), self._engine.gpu_frame, self._for_pairs)
            slabs = self._slabs(targets, measure)
        at_work: Future[None] | None = None
        for slab in slabs:  # One is fetched while the one before is worked on.
            batch = self._fetch(slab)
            if at_work:
                at_work.result()
            if batch:
                at_work = self._worker.submit(self._assign_slab, slab, batch, targets, measure)
        if at_work:
            at_work.result()
        self._encoded = True
        with self._gpu.lane():
            self._pinned.copy_(self._totals, non_blocking=True)
        return self._tally

    def _restart(self, k: int) -> None:
        size = self.new_tally(k).buffer.size
        spare = self._engine.spare_room(k, 8 * size, blocks=2)
        self._pinned = self._gpu.pinned(size, torch.int64)
        self._tally = self.new_tally(k, self._pinned.numpy())
        self._totals = self._gpu.empty(size, dtype=torch.int64).zero_()
        parts = (self._tally.ledgers, self._tally.counts, self._tally.sums)
        pieces = zip(self._totals.split([part.size for part in parts]), parts, strict=True)
        self._ledgers, self._counts, self._sums = (piece.view(part.shape) for piece, part in pieces)
        self._for_pairs = spare // 8
        if not self._k:
            self._plan = make_plan(self.rows, spare - self._for_pairs)
            self._kept_codes = Codes.empty(self._plan.coded, self.rows.width, self._gpu.device)
        self._k, self._kept_labels = k, None
        for span in self.rows.spans:
            self.labels[span] = -1

    def _slabs(self, targets: Centers, measure: bool) -> list[Slab]:
        """Where the codes are here, only the rows that may move need be sent."""
        resident, slab_rows, coded = self._plan
        kept, rest = Slab(slice(0, coded)), Slab(slice(coded, self.rows.count))
        if coded and self._encoded and not resident and not measure:
            labels = torch.from_numpy(self.labels[kept.rows]).to(self._gpu.device)
            kept = Slab(kept.rows, targets.unsure(self._kept_codes, labels).cpu().numpy())
        return [slab for part in (kept, rest) for slab in part.cut(self.rows.spans, slab_rows)]

    def _fetch(self, slab: Slab) -> Batch | None:
        if self._kept_batch or not slab.size:
            self.rows.runtime.progress.advance(slab.rows.stop - slab.rows.start)
            return self._kept_batch
        stored = self._ferry.fetch(slab)
        with self._gpu.lane():
            weights = None if self.weights is None else self._gpu.upload(self.weights[slab.picked])
            return self._engine.batch_of(stored, weights)

    def _assign_slab(self, slab: Slab, batch: Batch, targets: Centers, measure: bool) -> None:
        with self._gpu.lane():
            before = self._kept_labels
            if before is None:
                before = self._gpu.upload(self.labels[slab.picked])
            labels = self._relabel(batch, self._codes_of(slab, batch), targets, before)
            if self._plan.resident:
                self._kept_batch, self._kept_labels = batch, labels
            if measure or not self._plan.resident:
                self.labels[slab.picked] = labels.cpu().numpy()
            if measure:
                squared = targets.measure(batch, labels)
                enter(self._ledgers[0], batch.weigh(squared))
                torch.from_numpy(self.squared[slab.rows]).copy_(squared)

    def _codes_of(self, slab: Slab, batch: Batch) -> Codes:
        if slab.chosen is not None or slab.rows.stop > self._plan.coded:
            return batch.encode(self._engine.gpu_frame)
        kept = Codes(*(part[slab.rows] for part in self._kept_codes))
        return kept if self._encoded else batch.encode(self._engine.gpu_frame, into=kept)

    def _relabel(self, batch: Batch, codes: Codes, targets: Centers, before: Tensor) -> Tensor:
        """The new labels. Rows that have moved are entered in the tally."""
        labels = targets.nearest(batch, codes)
        moved = (labels != before).nonzero()[:, 0]
        old, new = before[moved], labels[moved]
        batch.move(moved, old, new, self._rounders, self._sums)
        self._counts.index_add_(0, new, torch.ones_like(moved))
        if len(old) and old[0] >= 0:  # In the first pass no row has a label yet.
            self._counts.index_add_(0, old, torch.ones_like(moved), alpha=-1)
            gains = batch.distances(moved, targets.exact, old)
            gains -= batch.distances(moved, targets.exact, new)
            enter(self._ledgers[1], batch.weigh(gains, moved))
        return labels
