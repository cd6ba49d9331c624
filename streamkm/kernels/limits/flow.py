"""Moving rows between clusters at the least cost: min-cost flow by shortest paths.

The nodes are the clusters and, last, a sink. A cluster passes its quota of rows to the sink, and
may change that quota within its limits. Prices are the nodes' potentials (Edmonds and Karp 1972):
each row is at its cheapest center, so no arc has a negative length.
"""

from typing import NamedTuple

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel

VIA_SINK = -1  # In the place of a row.


class Network(NamedTuple):
    centers: Array  # (rows, m) int32: each row's candidates, or −1
    costs: Array  # (rows, m)
    slots: Array  # (rows,) int32: the one that it is at
    listed: Array  # Flat indices of `centers`, ordered by center
    starts: Array  # (k + 1,) where each center's begin in `listed`
    prices: Array  # (k + 1,)
    excess: Array  # (k + 1,) int64: rows beyond the quota
    room: Array  # (2, k) int64: how far each quota may rise, and fall


class Paths(NamedTuple):
    """Working space, with an entry for each node, and one for none."""

    lengths: Array
    pending: Array  # The lengths, but infinite once they are final.
    parents: Array
    arcs: Array  # The flat index of the candidate that a row moves to.
    ends: Array
    tournament: Array  # Entry i has the nearer pending node of entries 2i and 2i + 1.


@kernel
def push_rows(net: Network, sign: int, paths: Paths) -> int:
    """Find shortest paths from all nodes with excess, or with `sign` −1 to all that lack rows.

    Returns how many rows could be sent along them.
    """
    sink, m, found, farthest = len(net.prices) - 1, net.centers.shape[1], 0, 0.0
    paths.lengths[:], paths.pending[:], paths.tournament[:] = np.inf, np.inf, sink + 1
    wanted, is_back = 0, int(sign < 0)
    for node in range(sink + 1):
        wanted += net.excess[node] * sign < 0
        if net.excess[node] * sign > 0:
            _relax(paths, node, 0.0, -1, VIA_SINK)
    while found < wanted and paths.pending[paths.tournament[1]] < np.inf:
        node = paths.tournament[1]
        length = paths.lengths[node]
        _set_pending(paths, node, np.inf)
        if net.excess[node] * sign < 0:
            paths.ends[found], found, farthest = node, found + 1, length
        if node == sink:
            for other in range(sink):
                if net.room[1 - is_back, other] > 0:
                    _relax(paths, other, length + max(sign * net.prices[other], 0), node, VIA_SINK)
            continue
        if net.room[is_back, node] > 0:
            _relax(paths, sink, length + max(-sign * net.prices[node], 0), node, VIA_SINK)
        for entry in net.listed[net.starts[node] : net.starts[node + 1]]:
            row = np.uint32(entry) // np.uint32(m)
            slot, own = entry - row * m, net.slots[row]
            if (slot == own) == is_back:
                continue
            here = net.costs[row, own] + net.prices[net.centers[row, own]]
            for to in range(slot if is_back else 0, slot + 1 if is_back else m):
                extra = net.costs[row, to] + net.prices[net.centers[row, to]] - here
                other = net.centers[row, own if is_back else to]
                _relax(paths, other, length + max(extra, 0), node, row * m + to)

    level = min(paths.lengths[sink], farthest)
    for node in range(sink):
        net.prices[node] -= sign * (min(paths.lengths[node], farthest) - level)
    sent = 0
    for end in paths.ends[:found]:
        while _send(net, sign, paths, end, False):
            sent += _send(net, sign, paths, end, True)
    return sent


@inline
def _send(net: Network, sign: int, paths: Paths, end: int, moves: bool) -> bool:
    """Whether a row can still take the path that ends here. If `moves`, it does."""
    sink, m, node = len(net.prices) - 1, net.centers.shape[1], end
    while paths.parents[node] >= 0:
        parent = paths.parents[node]
        source, target = (parent, node) if sign > 0 else (node, parent)
        if paths.arcs[node] == VIA_SINK:
            side, cluster = int(source == sink), min(source, target)
            if net.room[side, cluster] <= 0:
                return False
            net.room[side, cluster] -= moves
            net.room[1 - side, cluster] += moves
        else:
            row, slot = divmod(paths.arcs[node], m)
            if net.centers[row, net.slots[row]] != source:
                return False
            net.slots[row] = slot if moves else net.slots[row]
        node = parent
    if not net.excess[end] * sign < 0 < net.excess[node] * sign:
        return False
    net.excess[node] -= sign * moves
    net.excess[end] += sign * moves
    return True


@inline
def _relax(paths: Paths, node: int, length: float, parent: int, arc: int) -> None:
    if length < paths.lengths[node]:
        paths.lengths[node], paths.parents[node], paths.arcs[node] = length, parent, arc
        _set_pending(paths, node, length)


@inline
def _set_pending(paths: Paths, node: int, length: float) -> None:
    place = len(paths.pending) + node
    paths.pending[node], paths.tournament[place] = length, node
    while place > 1:
        place >>= 1
        left, right = paths.tournament[2 * place], paths.tournament[2 * place + 1]
        paths.tournament[place] = right if paths.pending[right] < paths.pending[left] else left
