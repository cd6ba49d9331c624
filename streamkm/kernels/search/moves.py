"""Moving rows between the clusters' sums, and taking the centers from those.

Each cluster belongs to one part of the work, so no two threads write to the same sum.
"""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import dot, squared_distance
from streamkm.kernels.cpu.row_lists import lowest_bit
from streamkm.kernels.search.arrays import (
    CHANGES,
    COUNT,
    FACTOR,
    LANES,
    MASS,
    NORM,
    SCALE,
    WEIGHT,
    Clusters,
    Format,
    SampleRows,
)
from streamkm.kernels.search.encoding import decoded, encode_center, prefetch_sampled
from streamkm.kernels.simd import as_bits, iota, load, store, where


@inline
def part_of(cluster: int, parts: int) -> int:
    """Spreads consecutive clusters evenly, with no division."""
    return (cluster * 40503 & 0xFFFF) * parts >> 16


@inline
def prefetch_moving(sample: SampleRows, form: Format, tile: int, part: int, parts: int) -> None:
    moving, is_mine = _moving(sample, tile), part_of(sample.old[tile * LANES] >> 1, parts) == part
    while moving:
        place = tile * LANES + lowest_bit(moving)
        if is_mine or part_of(sample.new[place] >> 1, parts) == part:
            prefetch_sampled(sample, sample.rows[place], form)
        moving &= moving - 1


@inline
def _moving(sample: SampleRows, tile: int) -> int:
    staying = as_bits(
        load(sample.old, tile * LANES, LANES) == load(sample.new, tile * LANES, LANES)
    )
    return ~staying & (1 << sample.tile_sizes[tile]) - 1


@inline
def apply_moves(
    sample: SampleRows, clusters: Clusters, form: Format, tile: int, part: int, parts: int
) -> None:
    at, size, none = tile * LANES, sample.tile_sizes[tile], len(clusters.gains) - 1
    cluster, sums = sample.old[at] >> 1, clusters.own_sums
    is_mine = part_of(cluster, parts) == part
    if is_mine and sample.slots[at] >= 0:
        for place in range(at, at + size):
            clusters.votes[cluster, sample.slots[place]] += 1
    moving = _moving(sample, tile)
    while moving:
        place = at + lowest_bit(moving)
        moving &= moving - 1
        row, old, new = sample.rows[place], sample.old[place], sample.new[place]
        if is_mine:
            sample.labels[row] = new
            if (old | new) & 1:
                _add_row(sample, form, row, -1.0 if old & 1 else 1.0, sums[1, cluster])
        if new >> 1 != cluster:
            if is_mine and cluster != none:
                _add_row(sample, form, row, -1.0, sums[0, cluster])
            if part_of(new >> 1, parts) == part:
                _add_row(sample, form, row, 1.0, sums[0, new >> 1])


@kernel
def add_rows(
    sample: SampleRows, form: Format, rows: Array, sums: Array, parts: int, part: int
) -> None:
    """Add each of these rows to the sum of its cluster."""
    for row in rows:
        if part_of(sample.labels[row] >> 1, parts) == part:
            _add_row(sample, form, row, 1.0, sums[sample.labels[row] >> 1])


@inline
def _add_row(sample: SampleRows, form: Format, row: int, sign: float, sums: Array) -> None:
    weight = sign * sample.figures[row, WEIGHT]
    factor = weight * sample.figures[row, SCALE]
    columns = form.width if form.is_int8 else form.pitch
    for j in range(0, form.width, 8):
        term = decoded(sample.words, row * form.pitch, j, form) * factor + form.rounder
        store(sums, j, load(sums, j, 8) + where(iota(8) < columns - j, term - form.rounder, 0))
    sums[form.width + MASS] += weight
    sums[form.width + COUNT] += sign
    sums[form.width + CHANGES] += 1


@inline
def update_center(
    clusters: Clusters, form: Format, cluster: int, place: int, with_halves: bool, values: Array
) -> None:
    """From the sums at this place, if they have changed."""
    whole, second, width = clusters.sums[0, place], clusters.sums[1, place], form.width
    changes = whole[width + CHANGES], whole[width + CHANGES] + second[width + CHANGES]
    stale_halves = with_halves and changes[1] != clusters.seen[1, cluster]
    if changes[0] == clusters.seen[0, cluster] and not stale_halves:
        return
    gain = 0.0
    for side in range(3 if stale_halves else 1):
        a, b = 1.0 if side < 2 else 0.0, (0.0, -1.0, 1.0)[side]
        center, index = values[side], cluster + side * len(clusters.gains)
        mass = a * whole[width + MASS] + b * second[width + MASS]
        share = 1 / mass if mass else 0.0
        for j in range(0, width, 8):
            total = load(whole, j, 8) * a + load(second, j, 8) * b if side else load(whole, j, 8)
            store(center, j, total * share)
        norm = dot(center, center, 0, width)
        if form.spherical and norm:
            length = math.sqrt(norm)
            for j in range(0, width, 8):
                store(center, j, load(center, j, 8) * (1 / length))
            mass, norm = mass * length, 1.0
        stats = clusters.stats[index]
        stats[SCALE], stats[NORM] = encode_center(center, form, clusters.codes[index])
        stats[WEIGHT] = mass
        if side:
            gain += mass * squared_distance(center, values[0], 0, width)
        else:
            is_open = mass > 0 and not clusters.dropped[cluster]
            stats[FACTOR] = mass / (mass + 1) if is_open else np.inf  # Weights are about 1.
            clusters.explained[cluster] = 2 * mass if form.spherical else mass * norm
    clusters.seen[0, cluster], clusters.sizes[cluster] = changes[0], whole[width + COUNT]
    if stale_halves:
        clusters.seen[1, cluster] = changes[1]
        # Less than this is rounding, as between halves of equal rows.
        clusters.gains[cluster] = gain if gain > 1e-16 * clusters.explained[cluster] else 0.0
