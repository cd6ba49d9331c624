"""Assignments on a GPU. Rows stay there as far as they fit, then just their codes, then nothing."""

import threading

import numpy as np
import torch
from torch import Tensor

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Ranker, RowSource, Tally
from streamkm.base.errors import StreamkmError
from streamkm.base.sizes import MIB, format_size
from streamkm.base.sums import Grid
from streamkm.engines.cpu import CpuEngine
from streamkm.engines.cuda.batch import Batch, Centers, Codes, pitch_for
from streamkm.engines.cuda.gpu import Gpu, torch_type
from streamkm.engines.frames import origin_and_unit
from streamkm.kernels import cuda
from streamkm.kernels.sums import enter_all

WORK_PER_ROW = 96  # Bytes of labels, distances and lists on the GPU.


class CudaEngine(CpuEngine):
    """What only initializers and `--top` need is left to the CPU."""

    def __init__(self, rows: RowSource, grid: Grid, probe: Array, gpu: Gpu) -> None:
        super().__init__(rows, grid, probe)
        self._gpu, self._k, self._booking = gpu, 0, threading.Lock()
        self._kept: Batch | None = None
        self._row_bytes = rows.width * rows.dtype.itemsize
        self._code_bytes = 2 * pitch_for(rows.width) + WORK_PER_ROW
        standard = rows.normalization.padded_columns[:, : rows.width]
        with gpu.lane():
            self._gpu_frame = gpu.upload(np.append(*origin_and_unit(probe)))
            self._standard = gpu.upload(standard) if standard.size else None
            self._rounders = gpu.upload(grid.rounders)

    def assign(self, centers: Array, measure: bool) -> Tally:
        labels, squared = self.labels, self.squared if measure else None
        with self._gpu.lane():
            if len(centers) != self._k:
                self._restart(len(centers))
            targets = self._targets(centers)
        if self._kept is None:
            self._move_in()
        self._ledgers = np.zeros_like(self._tally.ledgers)
        kept, coded = len(self._kept_labels), len(self._kept_codes.values)

        with self._gpu.lane():
            if kept and self._kept:
                codes, own = self._kept_codes.part(slice(kept)), self._kept_labels
                found = self._book(self._kept, codes, targets, own, self._kept_weights, measure)
                if squared is not None:
                    torch.from_numpy(labels[:kept]).copy_(own)
                    torch.from_numpy(squared[:kept]).copy_(found)
            if coded > kept and not measure:  # These codes tell which rows need to be sent.
                guesses, states, _ = targets.screen(self._kept_codes.part(slice(kept, None)))
                sure = guesses.where(states != cuda.OPEN.value, -2).cpu().numpy()

        def send(block: Block) -> None:
            own, chosen = labels[block.rows], np.s_[:]
            if block.rows.stop <= coded and not measure:
                chosen = np.flatnonzero(own != sure[block.rows.start - kept :][: len(own)])
            if len(stored := block.stored[chosen]):
                with self._gpu.lane():
                    batch, before = self._batch(self._gpu.upload(stored)), self._gpu.upload(own[chosen])
                    weights = self._weights(self.rows.weights[block.rows], chosen)
                    codes = batch.encode(self._gpu_frame)
                    found = self._book(batch, codes, targets, before, weights, measure)
                    own[chosen] = before.cpu().numpy()
                    if squared is not None:
                        squared[block.rows] = found.cpu().numpy()
                        self.rows.scratch.release(squared[block.rows])
            self.rows.scratch.release(own)

        self.rows.map(send, slice(kept, self.rows.count))
        with self._gpu.lane():
            self._pinned.copy_(self._totals, non_blocking=True)
        self._tally.ledgers[:] = self._ledgers
        return self._tally

    def ranker(self, centers: Array, m: int) -> Ranker:
        on_cpu = super().ranker
        if m > 1:
            return on_cpu(centers, m)
        with self._gpu.lane():
            self._plan(len(centers), 0)
            targets = self._targets(centers)

        def nearest(block: Block, limits: Array | None) -> tuple[Array, Array]:
            with self._gpu.lane():
                batch = self._batch(self._gpu.upload(block.stored))
                found = targets.nearest(batch, batch.encode(self._gpu_frame))
                labels, squared = found.cpu().numpy(), _measure(batch, targets, found).cpu().numpy()
            within = squared < (np.inf if limits is None else limits)
            return np.where(within, labels, -1)[:, None], np.where(within, squared, np.nan)[:, None]

        return nearest

    def _plan(self, k: int, tally_bytes: int) -> None:
        """Set aside what any pass needs. Of the rest, a quarter is for pairs that stay open."""
        longest = max((span.stop - span.start for span in self.rows.spans), default=0)
        blocks = self.rows.threads * (longest * (self._row_bytes + self._code_bytes) + MIB)
        needed = blocks + tally_bytes + (k + 128) * (16 * self.rows.width + 64 * self.rows.threads)
        if needed > self._gpu.free:
            raise StreamkmError(
                f"{k:,} centers and the blocks in hand need {format_size(needed)} on the GPU, and "
                f"{format_size(self._gpu.limit)} is allowed. Raise --device-memory, or use fewer --threads."
            )
        self._for_pairs = (self._gpu.free - needed) // 4
        self._for_rows = self._gpu.free - needed - self._for_pairs * 3 // 2

    def _restart(self, k: int) -> None:
        self._k, self._totals = k, torch.empty(0)
        size = self.new_tally(k).buffer.size
        self._plan(k, 8 * size)
        self._pinned = self._gpu.pinned(size, torch.int64)
        self._tally = self.new_tally(k, self._pinned.numpy())
        self._totals = self._gpu.empty(size, dtype=torch.int64).zero_()
        sums = self._tally.sums
        self._counts, self._sums = self._totals[-sums.size - k : -sums.size], self._totals[-sums.size :].view(sums.shape)
        self.labels[:] = -1
        self.rows.scratch.release(self.labels)
        if self._kept:
            self._kept_labels.fill_(-1)

    def _move_in(self) -> None:
        """Codes save the most traffic for their size, so they have the first claim on memory."""
        gpu, rows = self._gpu, self.rows
        ends = [0, *(span.stop for span in rows.spans)]
        coded = max(end for end in ends if end * self._code_bytes <= self._for_rows)
        left = self._for_rows - coded * self._code_bytes
        kept = max(end for end in ends if end <= coded and end * self._row_bytes <= left)
        with gpu.lane():
            stored = gpu.empty(kept, rows.width, dtype=torch_type(rows.dtype))
            values = gpu.empty(coded, pitch_for(rows.width), dtype=torch.half)
            self._kept_codes = Codes(values, gpu.empty(coded, 4, dtype=torch.float))
            self._kept_labels = gpu.empty(kept, dtype=torch.int32).fill_(-1)
            self._kept_weights = self._weights(rows.weights, np.s_[:kept])

        def receive(block: Block) -> None:
            with gpu.lane():
                if block.rows.stop <= kept:
                    gpu.upload(block.stored, stored[block.rows])
                else:
                    batch = self._batch(gpu.upload(block.stored))
                    batch.encode(self._gpu_frame, self._kept_codes.part(block.rows))

        rows.map(receive, slice(0, coded))
        with gpu.lane():
            self._kept = self._batch(stored)
            self._kept.encode(self._gpu_frame, self._kept_codes.part(slice(kept)))

    def _targets(self, centers: Array) -> Centers:
        all_kept = self._kept and len(self._kept_labels) == self.rows.count
        room = self._for_pairs // (1 if all_kept else self.rows.threads + 1)
        return Centers(self._gpu.upload(centers), self._gpu_frame, room)

    def _batch(self, stored: Tensor) -> Batch:
        batch = Batch(stored, self._standard)
        return batch.with_unit_length() if self.rows.normalization.unit_length else batch

    def _weights(self, weights: Array, chosen: slice | Array) -> Tensor | None:
        return self._gpu.upload(weights[chosen]) if self.rows.weighted else None

    def _book(
        self,
        batch: Batch,
        codes: Codes,
        targets: Centers,
        labels: Tensor,
        weights: Tensor | None,
        measure: bool,
    ) -> Tensor:
        """Update `labels` and the tally. Return the squared distances, if they are wanted."""
        found = targets.nearest(batch, codes)
        moved = (found != labels).nonzero()[:, 0]
        old, new = labels[moved], found[moved]
        labels.copy_(found)
        batch.move(moved, weights, (old, new), self._rounders, self._sums)
        self._counts.index_add_(0, new, torch.ones_like(moved))
        if len(old) and old[0] >= 0:  # In the first pass no row has a label yet.
            self._counts.index_add_(0, old, torch.ones_like(moved), alpha=-1)
            gains = batch.distances(moved, targets.exact, old)
            gains -= batch.distances(moved, targets.exact, new)
            self._enter(1, gains if weights is None else gains * weights[moved])
        if not measure:
            return torch.empty(0)
        squared = _measure(batch, targets, found)
        self._enter(0, squared if weights is None else squared * weights)
        return squared

    def _enter(self, ledger: int, values: Tensor) -> None:
        on_host = values.cpu().numpy()
        with self._booking:
            enter_all(self._ledgers[ledger], on_host)


def _measure(batch: Batch, targets: Centers, labels: Tensor) -> Tensor:
    rows = torch.arange(len(labels), device=labels.device)
    return batch.distances(rows, targets.exact, labels.clamp(min=0)).where(labels >= 0, torch.nan)
