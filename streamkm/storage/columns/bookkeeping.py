"""What only the values show to be no data: a column that counts up, and a last row of totals."""

import re

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB
from streamkm.runtime.comm import Comm
from streamkm.storage.columns.roles import PASSED_OVER, SET_ASIDE, noting
from streamkm.storage.table import Table
from streamkm.storage.table_views import Narrowed

HEAD_ROWS, HEAD_VALUES = 1000, 1 << 18
LEAST_COUNT = 10  # Fewer rows may count up by chance.
MOST_TOTALLED = 1 << 21  # Twice the rows of a spreadsheet.
CHEAP_BYTES = 16 * MIB
_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|all|overall", re.IGNORECASE)


def without_counters(table: Table, first_shard: Table, comm: Comm) -> Table:
    """A counter may run through all shards, or start anew in each."""
    counters = comm.on_root(lambda: _counters(table))
    if first_shard is not table:
        counters = counters | comm.on_root(lambda: _counters(first_shard))
    if not counters or len(counters) == table.shape[1]:
        return table
    narrowed = Narrowed(table, [at for at in range(table.shape[1]) if at not in counters])
    for at in sorted(counters):
        name = (table.column_names or ())[at]
        narrowed.facts = noting(narrowed.facts, SET_ASIDE, f"{name!r} (counts up)")
    return narrowed


def without_totals(table: Table, comm: Comm, is_shard: bool = False) -> Table:
    cheap_bytes = CHEAP_BYTES // 64 if is_shard else CHEAP_BYTES
    if not (table.has_header and comm.on_root(lambda: _ends_in_totals(table, cheap_bytes))):
        return table
    narrowed = Narrowed(table, range(table.shape[1]), table.shape[0] - 1)
    narrowed.facts = noting(table.facts, PASSED_OVER, "the last row, which holds totals")
    return narrowed


def _head(table: Table, count: int) -> Array:
    most = max(min(HEAD_VALUES // table.shape[1], HEAD_ROWS), LEAST_COUNT)
    return table.head(min(count, most)).astype(np.float64)


@np.errstate(all="ignore")
def _counters(table: Table) -> set[int]:
    """The last row must fit too, since the coordinates of a grid count up at first."""
    if (count := table.shape[0]) < LEAST_COUNT:
        return set()
    head = _head(table, count)
    step = (head[-1] - head[0]) / (len(head) - 1)
    counting = (np.abs(np.diff(head, axis=0) - step) < 1e-3 * step).all(axis=0)
    if counting.any():
        span = table.read(count - 1, count)[0] - head[0]
        counting &= np.abs(span - step * (count - 1)) < 1e-5 * span
    return set(np.flatnonzero(counting).tolist())


@np.errstate(all="ignore")
def _ends_in_totals(table: Table, cheap_bytes: int) -> bool:
    count, width = table.shape[0] - 1, table.shape[1]
    if not 2 <= count <= MOST_TOTALLED:
        return False
    last_id = next(table.read_ids(count, count + 1))[0].decode() if table.id_width else ""
    is_named = bool(_TOTAL.fullmatch(last_id.strip(" :*")))
    is_cheap = table.is_slow or not table.decoded or count * table.row_bytes <= cheap_bytes
    if not (is_named or (is_cheap and count >= 5)):
        return False
    last = table.read(count, count + 1)[0].astype(np.float64)
    enough = 1 if is_named else max(np.count_nonzero(np.nan_to_num(last)) / 2, min(width, 2))
    stands_out = np.abs(last) > np.fmax.reduce(np.abs(_head(table, count)))
    if not is_named and stands_out.sum() < enough:
        return False
    segments = table.segments(range(count), HEAD_VALUES // width + 1)
    sums = sum(np.nansum(table.read(part.start, part.stop), 0, np.float64) for part in segments)
    return bool((np.abs(last - sums) < 1e-3 * np.abs(sums)).sum() >= enough)
