"""How one rank spends its memory budget. Nothing here can change a result.

The interpreter comes first. A job then states what it cannot do without, and is refused at once if
that does not fit. The rest goes to labels and distances, bounds, the rows and their codes, in that
order: these only save time, and can be kept in scratch files or made again.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from streamkm.core.byte_sizes import KIB, MIB, format_size
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.runtime.thread_pool import ThreadPool

INTERPRETER = 220 * MIB  # Python, NumPy, LLVM and the storage libraries.
LEAST_ROOM = 16 * MIB  # For arrays, under a budget that the interpreter alone would use up.
TOLERATED = 64 * MIB  # A job that needs less than this is never refused for its working space.

# What things take, in bytes. These are measured peaks, with room for the allocators.
PER_SHARD = 6 * KIB  # Its description, and its entry in the job's identity.
PER_BLOCK = 800  # Its place in the lists of blocks.
PER_CENTER_VALUE = 24  # Two copies of the centers, their codes, and what belongs to those.
PER_SUM_VALUE = 16
PER_BLOCK_ROW = 64  # Temporary arrays for each row of a block, and each center kept for it.
PER_COLUMN = 160  # A thread's working space in the kernels.
PER_TEXT_BYTE = 64  # While the densest text is parsed.
PER_DECODED_BYTE = 4  # While Parquet is decoded.
PER_FOOTER_BYTE = 10  # Of Parquet's metadata, once it is parsed.
PER_LABEL = 12  # With its distance.

MOST_BOUNDS = 256  # Lower bounds for each row.
BLOCK_ROWS = 1 << 17


class MemoryPlan:
    def __init__(self, budget: int, node_ranks: int, most_threads: int, pool: ThreadPool) -> None:
        """All ranks give the same `budget` and `most_threads`, so that they cut the input alike."""
        self._budget, self._node_ranks, self._pool = budget, node_ranks, pool
        self._room = room = max(budget - INTERPRETER, min(budget, LEAST_ROOM))
        self._held = self._taken = 0

        def each_thread(parts: int, least: int, most: int) -> int:
            return min(max(room // (parts * most_threads), least), most)

        self.block_bytes = each_thread(12, 64 * KIB, 8 * MIB)
        self._largest_block = each_thread(24, 64 * KIB, 256 * MIB)
        self.text_bytes = each_thread(2 * PER_TEXT_BYTE, 32 * KIB, MIB)  # To stay in the L2 cache.
        self.decoded_bytes = each_thread(3 * PER_DECODED_BYTE, 4 * MIB, 64 * MIB)  # At once.
        self.batch_bytes = each_thread(14, 128 * KIB, 256 * MIB)  # Of records, sorted or written.
        self.moments_bytes = each_thread(4, 4 * MIB, room)
        self._growth = PER_DECODED_BYTE * (64 * MIB - self.decoded_bytes) + 16 * MIB
        self.paged_bytes = max(room // 8, MIB)  # Of a sample that is in a scratch file.
        self.sorting_bytes = room // 3
        self.parsed_text_bytes = room // 3  # More is converted to a store, to be parsed only once.

    def enlarge_blocks(self, size: int) -> None:
        self.block_bytes = max(self.block_bytes, min(size, self._largest_block))

    @property
    def free(self) -> int:
        return max(self._room - self._held - self._taken, 0)

    def require(self, held: Mapping[str, int], working: int = 0, each_thread: int = 0) -> None:
        """Set aside what the job holds throughout, and working space for as many threads as fit.

        `working` is needed only for a while, as by `borrowing`.
        """
        needed = self._held + sum(held.values())
        working += self._taken
        total = needed + working + each_thread
        if needed > self._room or total > max(self._room, TOLERATED):
            # A larger budget makes for larger blocks, which the advice must allow for.
            ranks, advice = self._node_ranks, total + min(total, self._growth) + INTERPRETER
            raise StreamkmError(
                f"With {' and '.join(held)}, this job needs "
                f"`--memory {format_size(advice * ranks)}` for "
                f"{counted(ranks, 'rank')} on a node, and the budget is "
                f"{format_size(self._budget * ranks)}."
            )
        self._held = needed
        if each_thread:
            fitting = (max(self._room, TOLERATED) - needed - working) // each_thread
            self._pool.threads = min(self._pool.threads, fitting)
            self._held += each_thread * self._pool.threads

    def take(self, size: int) -> None:
        """Count memory that `free` had room for. A negative size gives it back."""
        self._taken += size

    @contextmanager
    def borrowing(self, size: int) -> Iterator[None]:
        self.take(size)
        try:
            yield
        finally:
            self.take(-size)

    def block_rows(self, row_bytes: int, top: int) -> int:
        return max(min(self.block_bytes // (row_bytes + PER_BLOCK_ROW * top), BLOCK_ROWS), 1)

    def for_rows(self, count: int, width: int, k: int, initializing: int) -> int:
        """Bytes for keeping rows. The initializer is done before the bounds are needed."""
        left = self.free - PER_LABEL * count
        bounds = min(4 * count * (1 + _useful_bounds(k, width)), left // 2)
        return max(left - max(bounds, initializing), 0)

    def bounds_per_row(self, count: int, width: int, k: int) -> int:
        """Lower bounds, in float32, beside one upper bound."""
        return max(min(_useful_bounds(k, width), self.free // (4 * count + 1) - 1), 1)

    def for_codes(self) -> int:
        return self.free * 3 // 4


def for_centers(
    k: int, width: int, with_sums: bool = True, entries: int | None = None
) -> dict[str, int]:
    """Sparse rows have so many `entries`, and their centers no more values that are not zero."""
    name, values = f"{counted(k, 'center')} of {counted(width, 'column')}", k * (width + 8)
    if entries is None or not with_sums:
        return {name: values * (PER_CENTER_VALUE + PER_SUM_VALUE * with_sums)}
    return {name: 16 * values + 24 * min(values, 2 * entries) + 64 * width}


def most_border_rows(k: int) -> int:
    """That each rank holds in order to meet size limits. It shapes the answer, so it is fixed."""
    return (1 << 16) + 64 * k


def _useful_bounds(k: int, width: int) -> int:
    """A bound pays if it can spare the products of about 512 values, and of 8 centers at least."""
    return min(-(-k // min(max(512 // width, 8), 64)), MOST_BOUNDS)
