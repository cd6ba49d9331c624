"""Where each row of a tile would rather be, by Hartigan's rule (Hartigan and Wong 1979).

For a row of weight w, joining a cluster of weight W adds w d² W / (W + w) to the loss, and leaving
one takes off w d² W / (W − w). So a row does not cling to a center that it has pulled to itself.
Nothing here fuses a product with a sum, which would round differently on some processors.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline
from streamkm.kernels.search.arrays import (
    CENTER_STATS,
    FACTOR,
    LANES,
    NORM,
    ROW_FIGURES,
    SCALE,
    WEIGHT,
    Clusters,
    Format,
    SampleRows,
    SearchBuffers,
    Sweep,
)
from streamkm.kernels.search.encoding import prefetch_sampled
from streamkm.kernels.simd import (
    add_quad_products,
    convert,
    gather,
    gather_runs,
    lane,
    load,
    maximum,
    repeat,
    splat,
    store,
    transpose,
    view,
    where,
)
from streamkm.kernels.simd.dot_products import REGISTER_BYTES

AT_ONCE = REGISTER_BYTES // 8  # Centers; their sums fill eight registers.
PAIRS = AT_ONCE * LANES
OWN = 3  # The first centers that a tile meets: its own, and its halves'.


@inline
def propose(
    sample: SampleRows, clusters: Clusters, form: Format, sweep: Sweep, tile: int, last: int,
    buffers: SearchBuffers,
) -> None:  # fmt: skip
    """Fill in the tile's arrays from `new` to `errors`. `last` is this thread's last tile."""
    at, capacity, ids, stats = tile * LANES, len(clusters.gains), buffers.ids, clusters.stats
    rows = load(sample.rows, at, LANES)
    old, cluster = load(sample.old, at, LANES), sample.old[at] >> 1
    _transpose_rows(sample.words, convert(rows, int64) * form.pitch, form, buffers.tile)
    figures = convert(rows, int64) * ROW_FIGURES
    scales = gather_runs(sample.figures, figures, SCALE, 1, 1) * -2
    norms = gather_runs(sample.figures, figures, NORM, 1, 1)

    compares_all = cluster == capacity - 1  # A row that has just been admitted.
    others = sweep.live if compares_all else clusters.neighbours[0, cluster, : len(sweep.live)]
    best, best_slot = splat(float32(np.inf), LANES), splat(int32(0), LANES)
    whole = first_half = second_half = best
    upcoming, fetched = min(tile + 1, last) * LANES, 0
    for first in range(-OWN, len(others), len(ids)):
        count = min(len(ids), len(others) - first)
        for i in range(count + -count % AT_ONCE):
            slot = min(first + i, len(others) - 1)
            ids[i] = others[slot] if slot >= 0 else cluster + (slot + OWN) * capacity
        for i in range(0, count, AT_ONCE):
            # The next tile's rows are fetched bit by bit, so that the requests do not queue.
            while fetched < min((i + AT_ONCE) * LANES // count, LANES):
                prefetch_sampled(sample, sample.rows[upcoming + fetched], form)
                fetched += 1
            _distances(clusters, form, buffers, i, scales, norms)
        if first < 0:
            whole, first_half = load(buffers.squared, 0, LANES), load(buffers.squared, LANES, LANES)
            second_half = load(buffers.squared, 2 * LANES, LANES)
        for i in range(max(-first, 0), count):
            factor = stats[ids[i], FACTOR] if ids[i] != cluster else float32(np.inf)
            cost = load(buffers.squared, i * LANES, LANES) * factor + clusters.prices[ids[i]]
            best, best_slot = (
                where(cost < best, cost, best),
                where(cost < best, first + i, best_slot),
            )

    weights = gather_runs(sample.figures, figures, WEIGHT, 1, 1)
    # On a sphere, a row pulls at a center only with the part of it that is across.
    pull = weights * maximum(whole * -0.25 + 1, 0) if form.spherical else weights
    other = gather(others, best_slot)
    mass = gather(stats, other * CENTER_STATS + WEIGHT)
    price = gather(clusters.prices, other)
    joining = _joining((best - price) / gather(stats, other * CENTER_STATS + FACTOR), mass, pull)
    joining = where(best < np.inf, joining + (price - clusters.prices[cluster]), np.inf)
    staying = _staying(whole, splat(stats[cluster, WEIGHT], LANES), pull)
    if not stats[cluster, FACTOR] < np.inf:
        staying = splat(float32(np.inf), LANES)

    in_first = old & 1 == 0
    own, across = where(in_first, first_half, second_half), where(in_first, second_half, first_half)
    new = old
    if sweep.updates_halves:
        a = splat(stats[cluster + capacity, WEIGHT], LANES)
        b = splat(stats[cluster + 2 * capacity, WEIGHT], LANES)
        switching = where(a * b == 0, np.inf, _joining(across, where(in_first, b, a), pull))
        switched = where(in_first, old + 1, old - 1)
        new = where(switching < _staying(own, where(in_first, a, b), pull), switched, old)
    if len(sample.choices):  # Prices will decide.
        store(sample.new, at, new)
        for i in range(LANES):
            sample.choices[at + i, 0], sample.choices[at + i, 1] = cluster, lane(other, i)
            extra = lane(joining - staying - price, i) + clusters.prices[cluster]
            sample.costs[at + i, 1] = extra if i < sample.tile_sizes[tile] else np.inf
    else:
        store(sample.new, at, where(joining < staying, other * 2, new))
    store(sample.slots, at, splat(int32(-1), LANES) if compares_all else best_slot)
    store(sample.margins, at, maximum(joining - whole, 0) * weights)
    store(sample.errors, at, own * weights)


@inline
def _joining(squared: Any, mass: Any, weights: Any) -> Any:
    return squared * (mass / (mass + weights))


@inline
def _staying(squared: Any, mass: Any, weights: Any) -> Any:
    """A cluster's only row stays."""
    rest = mass - weights
    return where(mass * 1e-4 < rest, squared * (mass / rest), 0)


@inline
def _transpose_rows(words: Array, starts: Any, form: Format, tile: Array) -> None:
    offset = -0x7F7F7F80 if form.is_int8 else 0  # 128 in each byte, which makes it unsigned.
    for first in range(0, form.pitch, LANES):
        store(
            tile,
            first * LANES,
            transpose(gather_runs(words, starts, first, LANES, 1), LANES) ^ offset,
        )


@inline
def _distances(
    clusters: Clusters, form: Format, buffers: SearchBuffers, first: int, scales: Any, norms: Any
) -> None:
    """Store the tile's squared distances to AT_ONCE of the centers in `buffers.ids`."""
    ids = load(buffers.ids, first, AT_ONCE)
    starts = convert(ids, int64) * clusters.codes.shape[1]
    if form.is_int8:
        dots = gather_runs(clusters.codes, starts, form.pitch, 1, LANES)
        for j in range(form.pitch):
            rows = repeat(load(buffers.tile, j * LANES, LANES), AT_ONCE)
            dots = add_quad_products(dots, rows, gather_runs(clusters.codes, starts, j, 1, LANES))
        center_scales = gather_runs(clusters.stats, ids * CENTER_STATS, SCALE, 1, LANES)
        center_norms = gather_runs(clusters.stats, ids * CENTER_STATS, NORM, 1, LANES)
        products = convert(dots, float32) * center_scales * repeat(scales, AT_ONCE)
        squared = maximum(products + center_norms + repeat(norms, AT_ONCE), 0)
    else:
        squared = splat(float32(0), PAIRS)
        for j in range(form.pitch):
            values = view(repeat(load(buffers.tile, j * LANES, LANES), AT_ONCE), float32)
            gaps = values - view(gather_runs(clusters.codes, starts, j, 1, LANES), float32)
            squared += gaps * gaps
    store(buffers.squared, first * LANES, squared)
