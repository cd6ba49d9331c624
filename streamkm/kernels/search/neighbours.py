"""Each cluster's short list of the others that its rows are compared with.

A row votes for the best other cluster on its list. Those with the most votes stay. The rest of the
list goes to the closest among the neighbours' neighbours, as in NN-descent (Dong, Charikar and Li
2011). So no step costs k².
"""

from typing import Any

import numpy as np
from numpy import float32, int8, int16, int32, uint64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import add_lanes
from streamkm.kernels.search.arrays import (
    FACTOR,
    NORM,
    SCALE,
    Clusters,
    Format,
    SearchBuffers,
    Sweep,
)
from streamkm.kernels.simd import (
    add_runs,
    convert,
    gather,
    iota,
    lane,
    load,
    minimum,
    pair_products,
    prefetch,
    splat,
    store,
    view,
    where,
)

POOL = 4  # Candidates that are drawn for each place on a list.
RUN = 8


@inline
def scramble(value: int) -> Any:
    """31 random bits."""
    state = uint64(value) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> uint64(32)) * uint64(0xBF58476D1CE4E5B9)
    return np.int64(state >> uint64(33))


@inline
def renew_list(
    clusters: Clusters, form: Format, sweep: Sweep, cluster: int, buffers: SearchBuffers
) -> None:
    """From the lists that `sort_by_votes` has left. `buffers.counts` must not hold `cluster`."""
    ranked, listed_by, pool = clusters.neighbours[1], buffers.counts, buffers.pool[0]
    (capacity, length), size, found = clusters.votes.shape, 0, 0
    has_room = len(sweep.live) <= length + 1
    kept = length if has_room else min(clusters.voted[cluster], length // 2)
    listed_by[cluster] = cluster
    for slot in range(kept):
        size = _append(clusters, cluster, ranked[cluster, slot], size, listed_by)
    if size >= min(length, len(sweep.live) - 1):
        clusters.neighbours[0, cluster, size:] = capacity - 1
        return
    drawn = length - kept
    for slot in range(drawn):
        pool[slot] = ranked[cluster, kept + slot]
    while drawn < POOL * length - kept:  # In runs, since each draw misses the cache.
        bits = scramble((sweep.salt * capacity + cluster) * 1024 + drawn)
        via = ranked[cluster, _favour_first(bits, length)]
        slot = _favour_first(bits >> 15, length // RUN) * RUN
        via = via if clusters.stats[via, FACTOR] < np.inf else cluster
        store(pool, drawn, gather(ranked[via], minimum(iota(RUN) + slot, length - 1)))
        drawn += RUN
    for other in pool[:drawn]:
        pool[found] = other
        found += (listed_by[other] != cluster) & (clusters.stats[other, FACTOR] < np.inf)
        listed_by[other] = cluster
    closeness, lowest, highest = buffers.pool[1], -(2**31), 2**31 - 1
    for i in range(found):
        _prefetch_center(clusters, pool[min(i + 8, found - 1)])
        bits = view(float32(_closeness(clusters, form, cluster, pool[i])), int32)
        closeness[i] = bits ^ (bits >> 31 & 0x7FFFFFFF)  # Integers in the order of the floats.
    while found > length - size and lowest < highest:  # Bisect for a floor that leaves room.
        middle, above = (lowest + highest) >> 1, int32(0)
        for i in range(found):
            above += int32(closeness[i] > int32(middle))
        lowest, highest = (middle + 1, highest) if above > length - size else (lowest, middle)
        lowest = highest if above == length - size else lowest
    for i in range(found):
        if closeness[i] > lowest:
            clusters.neighbours[0, cluster, size] = pool[i]
            size += 1
    clusters.neighbours[0, cluster, size:] = capacity - 1


@inline
def _prefetch_center(clusters: Clusters, center: int) -> None:
    size = 4 * clusters.codes.shape[1]
    for offset in range(0, min(size, 512) + 60, 64):
        prefetch(clusters.codes.ctypes.data + center * size + offset)


@inline
def _closeness(clusters: Clusters, form: Format, cluster: int, other: int) -> float:
    """Among wide centers, the cosine about the mean finds better neighbours than the distance."""
    a, b = clusters.codes[cluster], clusters.codes[other]
    if form.is_int8:
        dots = splat(int32(0), 16)
        for j in range(0, form.pitch, 8):
            left = convert(view(load(a, j, 8), int8), int16)
            right = convert(view(load(b, j, 8), int8), int16)
            dots += where(iota(16) < 2 * (form.pitch - j), pair_products(left, right), 0)
        stats = clusters.stats[other]
        return lane(add_runs(dots, 1), 0) * stats[SCALE] / np.sqrt(stats[NORM] + 1e-30)
    squares = splat(float32(0), 8)
    for j in range(0, form.width, 8):
        gaps = view(load(a, j, 8), float32) - view(load(b, j, 8), float32)
        squares += gaps * gaps
    return -add_lanes(squares)


@kernel
def list_new_clusters(clusters: Clusters, live: Array, twins: Array, listed_by: Array) -> None:
    """After splits: each new cluster, `twins[parent]`, joins the lists that hold its parent."""
    lists, before = clusters.neighbours[0], clusters.neighbours[1]
    capacity, length = clusters.votes.shape
    for cluster in live:
        for slot in range(length):
            before[cluster, slot] = lists[cluster, slot]
    listed_by[:] = -1
    for parent in live:
        for side in range(1 if twins[parent] == parent else 2):
            cluster, size = twins[parent] if side else parent, 0
            listed_by[cluster] = cluster
            for slot in range(-1, length):
                other = before[parent, slot] if slot >= 0 else parent
                size = _append(clusters, cluster, other, size, listed_by)
                size = _append(clusters, cluster, twins[other], size, listed_by)
            lists[cluster, size:] = capacity - 1


@inline
def _append(clusters: Clusters, cluster: int, other: int, size: int, listed_by: Array) -> int:
    is_open = clusters.stats[other, FACTOR] < np.inf
    if size == clusters.votes.shape[1] or listed_by[other] == cluster or not is_open:
        return size
    clusters.neighbours[0, cluster, size], listed_by[other] = other, cluster
    return size + 1


@inline
def _favour_first(bits: int, count: int) -> int:
    share = bits & 32767
    return share * share * max(count, 1) >> 30


@inline
def sort_by_votes(clusters: Clusters, cluster: int) -> None:
    """Into the working space. Clears the votes."""
    listed, ranked = clusters.neighbours[0, cluster], clusters.neighbours[1, cluster]
    votes, voted = clusters.votes[cluster], 0
    for slot in range(len(listed)):
        voted += votes[slot] > 0
    clusters.voted[cluster], size, rest = voted, 0, voted
    for slot in range(len(listed)):
        count, place = votes[slot], size if votes[slot] else rest
        size, rest = size + (count > 0), rest + (count == 0)
        while count and place and votes[place - 1] < count:
            votes[place], ranked[place] = votes[place - 1], ranked[place - 1]
            place -= 1
        ranked[place] = listed[slot]
        if count:
            votes[place] = count
    votes[:] = 0
