"""One sweep over the sample, as numbered steps. Threads and ranks meet between steps.

Rows are dealt into batches. All rows of a batch choose their clusters while the centers stand
still, and then they move. So no order within a batch can change the result.
"""

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.search.arrays import LANES, Clusters, Format, SampleRows, SearchBuffers, Sweep
from streamkm.kernels.search.moves import apply_moves, part_of, prefetch_moving, update_center
from streamkm.kernels.search.neighbours import renew_list, scramble, sort_by_votes
from streamkm.kernels.search.proposals import propose
from streamkm.kernels.simd import view
from streamkm.kernels.threads import begin_task, finish_task, wait_for_tasks

# Step 0 arranges the rows. These three follow for each batch, and the last two renew the lists.
PROPOSE, MOVE, UPDATE = range(1, 4)
SHORTEST_RUN = 32  # A cluster is dealt into several batches only if each gets this many rows.


@kernel
def run_steps(
    sample: SampleRows, clusters: Clusters, form: Format, sweep: Sweep, first: int, last: int,
    parts: int, counters: Array, buffers: SearchBuffers,
) -> None:  # fmt: skip
    """The steps from `first` to `last`, each in `parts`, for all threads that share `counters`.

    It is one function, since each level of inlining adds a second to the first run's compiling.
    """
    task = begin_task(counters)
    while task < (last - first + 1) * parts:
        step, part = first + task // parts, task % parts
        wait_for_tasks(counters, task - part)
        batch, kind = (step - 1) // 3, (step - 1) % 3 + 1
        if step == 0:
            if part == 0:
                _arrange(sample, clusters, sweep, buffers.counts)
        elif batch == sweep.batches:
            buffers.counts[: len(clusters.gains)] = -1
            listing = sweep.live if kind == 1 else sweep.renewed
            for cluster in listing[
                len(listing) * part // parts : len(listing) * (part + 1) // parts
            ]:
                if kind == 1:
                    sort_by_votes(clusters, cluster)
                else:
                    renew_list(clusters, form, sweep, cluster, buffers)
        elif kind == UPDATE:
            with_halves = sweep.updates_halves and batch == sweep.batches - 1
            for place, cluster in enumerate(sweep.updated):
                if part_of(cluster, parts) == part:
                    update_center(clusters, form, cluster, place, with_halves, buffers.values)
        elif kind == MOVE:
            start, stop = sample.batch_starts[batch], sample.batch_starts[batch + 1]
            for tile in range(start, stop):
                prefetch_moving(sample, form, min(tile + 2, stop - 1), part, parts)
                apply_moves(sample, clusters, form, tile, part, parts)
        else:
            start, stop = sample.batch_starts[batch], sample.batch_starts[batch + 1]
            end = start + (stop - start) * (part + 1) // parts
            for tile in range(start + (stop - start) * part // parts, end):
                propose(sample, clusters, form, sweep, tile, end - 1, buffers)
        finish_task(counters)
        task = begin_task(counters)


@inline
def _arrange(sample: SampleRows, clusters: Clusters, sweep: Sweep, counts: Array) -> None:
    """Sort the active rows into tiles, by batch and then by cluster."""
    capacity, batches = len(clusters.gains), sweep.batches
    offsets, masks, places = counts[:capacity], counts[capacity:], counts[2 * capacity :]
    for cluster in range(capacity):
        size, shares = clusters.sizes[cluster], 1
        while shares < batches and (size >= 2 * shares * SHORTEST_RUN or cluster == capacity - 1):
            shares *= 2
        offsets[cluster], masks[cluster] = scramble(sweep.salt * capacity + cluster), shares - 1
    places[: batches * capacity] = 0
    shift, runs = sweep.salt % 8, sample.slots  # The slots are not yet in use.
    for row in sample.active:
        cluster, key = sample.labels[row] >> 1, sample.keys[row]
        batch = (offsets[cluster] + (key >> shift & masks[cluster])) & batches - 1
        runs[row] = batch * capacity + cluster
        places[runs[row]] += 1

    tiles = 0
    for run in range(batches * capacity):
        if run % capacity == 0:
            sample.batch_starts[run // capacity] = tiles
        size, places[run] = places[run], tiles * LANES
        for first in range(0, size, LANES):
            sample.tile_sizes[tiles] = min(size - first, LANES)
            tiles += 1
    sample.batch_starts[batches] = tiles
    for row in sample.active:
        place = places[runs[row]]
        sample.rows[place] = row
        sample.old[place] = sample.labels[row]
        places[runs[row]] = place + 1
    for tile in range(tiles):
        at = tile * LANES
        for place in range(at + sample.tile_sizes[tile], at + LANES):
            sample.rows[place], sample.old[place] = sample.rows[at], sample.old[at]


@kernel
def summarize(sample: SampleRows, sweep: Sweep, unit: float, found: Array, part: int) -> None:
    """From the last sweep: what dropping each cluster would cost, and a seed for each half.

    A cost is a whole number of `unit`. A seed is a row drawn by its error: its number is in the
    low 32 bits of the largest value. `found` (parts, 3 × capacity) has the costs, then the seeds.
    """
    tiles, capacity = sample.batch_starts[sweep.batches], found.shape[1] // 3
    costs, seeds = found[part, :capacity], found[part, capacity:]
    for tile in range(tiles * part // len(found), tiles * (part + 1) // len(found)):
        for place in range(tile * LANES, tile * LANES + sample.tile_sizes[tile]):
            label, number = sample.new[place], sample.first + sample.rows[place]
            costs[label >> 1] += np.int64(min(sample.margins[place] / unit, 2.0**38))
            priority = sample.errors[place] / float32(scramble(number ^ sweep.salt << 32) + 1)
            seeds[label] = max(seeds[label], np.int64(view(priority, int32)) << 32 | number)
