"""Which rows of the search's sample move, if sizes are limited.

Prices are found anew for each batch. Old ones would not do: a center that was cheap because it was
far from all rows would take them all, once it had moved nearer.
"""

import numpy as np

from streamkm.data.limits.margins import Margins
from streamkm.data.partition import Partition
from streamkm.kernels.limits.borders import Candidates
from streamkm.kernels.search.arrays import LANES

PENALTY, TOLERATED, MOST_SCANS = 4.0, 0.3, 12
LANES_AT_ONCE = 1 << 15


def choose_moves(partition: Partition, lower: float, upper: float, scans: int, batch: int) -> None:
    """So many `scans` lead towards the limits; more follow while some size would go astray."""
    sample, sizes = partition.sample, partition.sizes
    parts, moves = [], []
    for rows in sample.parts():
        first, last = rows.batch_starts[batch : batch + 2] * LANES
        for at in range(first, last, LANES_AT_ONCE):
            own = slice(at, min(at + LANES_AT_ONCE, last))
            parts.append(Candidates(rows.choices[own], rows.costs[own], rows.old[own].copy()))
            moves.append(rows.new[own])
    counts = (np.bincount(part.centers[:, 0], minlength=len(sizes)) for part in parts)
    others = sizes - sample.rows.added(sum(counts, np.zeros(len(sizes), np.int64)))
    is_open = (sizes > 0) & ~partition.dropped
    mean = sizes.sum() / is_open.sum()
    # What a price rises by for each row too many. Splitting gains measure the centers' spacing.
    penalty = PENALTY * max(np.median(partition.gains[is_open] / sizes[is_open]), 1e-9) / mean
    prices = start = partition.prices.astype(float)
    for scan in range(MOST_SCANS):
        margins = Margins(parts, lambda part: part, prices, sample.runtime)
        after = np.where(is_open, others + margins.sizes - (prices - start) / penalty, lower)
        stepped = margins.next_prices(after, lower, upper, penalty) * is_open
        if scan >= scans and np.abs(after - after.clip(lower, upper)).max() < TOLERATED * mean + 3:
            break
        prices = stepped
    partition.prices[:] = margins.prices
    for part, new in zip(parts, moves, strict=True):
        np.copyto(new, 2 * part.labels, where=part.labels != part.centers[:, 0])
