"""The arrays that the search's kernels share.

Each cluster is kept as two halves, so that what splitting it would gain is always known. A row's
label is twice its cluster, plus its half. The last cluster is never used: it stands for "none".
"""

from typing import NamedTuple

from streamkm.core.arrays import Array

LANES = 16  # Rows in a tile: one in each SIMD lane.

# After a cluster's sum come its weight, its number of rows, and a count of its changes.
MASS, COUNT, CHANGES = range(3)
EXTRA_COLUMNS = 8

# Beside a center's code: its scale and squared norm, its weight, and Hartigan's factor for joining.
SCALE, NORM, WEIGHT, FACTOR = range(CENTER_STATS := 4)
ROW_FIGURES = 3  # The first three of those.


class Format(NamedTuple):
    is_int8: bool  # Or else float32.
    width: int  # Columns, padded to a multiple of 8.
    pitch: int  # int32 words in a row's code.
    spherical: bool
    rounder: float  # Adding it rounds a term so that all sums are exact, in any order.


class SampleRows(NamedTuple):
    """Consecutive rows of the sample, and their arrangement in tiles for one sweep."""

    first: int  # Among the rows of all ranks.
    words: Array  # (n, pitch) int32
    figures: Array  # (n, ROW_FIGURES) float32
    keys: Array  # (n,) uint32: random
    labels: Array  # (n,) int32
    active: Array  # int32: the rows that take part
    batch_starts: Array  # (batches + 1,) int32: tiles
    tile_sizes: Array  # (tiles,) int32
    # For each lane of each tile. Unused lanes repeat the first.
    rows: Array  # int32
    old: Array  # int32: the row's label
    new: Array  # int32
    slots: Array  # int32: the best other cluster's place in the list; −1 if none was used
    margins: Array  # float32: what going there would add to the loss
    errors: Array  # float32: the row's share of the loss of its half
    # Empty unless sizes are limited: see `Candidates`.
    choices: Array  # (lanes, 2) int32: the row's cluster, and the best other
    costs: Array  # (lanes, 2) float32


class Clusters(NamedTuple):
    """Arrays of 3 × capacity hold all centers, then all first halves, then all second halves."""

    own_sums: Array  # (2, capacity, width + EXTRA_COLUMNS): of this rank's rows; of second halves
    sums: Array  # The same over all ranks, for the clusters that a sweep has as `updated`.
    sizes: Array  # (capacity,): rows in all
    seen: Array  # (2, capacity): CHANGES when the center, and its halves, were last computed
    codes: Array  # (3 × capacity, words) int32
    stats: Array  # (3 × capacity, CENTER_STATS) float32
    explained: Array  # (capacity,): the loss is a constant less the sum of these
    gains: Array  # (capacity,): of splitting
    prices: Array  # (capacity,) float32: added to each row's cost, to limit the sizes
    dropped: Array  # (capacity,) bool: its rows must leave
    neighbours: Array  # (2, capacity, list length) int32: the lists, and working space
    votes: Array  # (capacity, list length) int32
    voted: Array  # (capacity,) int32: how many on the list had votes


class Sweep(NamedTuple):
    salt: int
    batches: int  # A power of two.
    live: Array  # int32: the clusters that have rows
    renewed: Array  # int32: those of them whose lists this rank renews
    updated: Array  # int32: the clusters whose sums are at hand
    updates_halves: bool


class SearchBuffers(NamedTuple):
    """A thread's working space."""

    tile: Array  # (words, LANES) int32: the rows' codes, transposed
    ids: Array  # int32: the centers that the tile meets at once
    squared: Array  # (len(ids), LANES) float32
    values: Array  # (3, width) float64
    counts: Array  # (capacity × (batches + 2),) int32
    pool: Array  # (2, 8 × list length) int32: candidates for a list, and their closeness
