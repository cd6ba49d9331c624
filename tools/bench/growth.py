"""Time and memory as the rows grow: growth.py FOLDER MEMORY WIDTH ROWS...

The rows are uint8, and the last one lies apart. From 2^31 rows on, the others are the zeros of a
sparse file, and only the labelling is tried; that takes up to 32 bytes of disk a row.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from timing import header, line

import streamkm
from streamkm.core.settings import INITIALIZERS

HUGE = 1 << 31


def watched(work: Callable[[], object]) -> tuple[str, str]:
    """The seconds, and the peak of anonymous memory in MB."""
    peak, process, start = 0, psutil.Process(), time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        while wait([job], 0.02).not_done:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        job.result()
    return f"{time.perf_counter() - start:.1f}", f"{peak >> 20}"


def measure(folder: Path, memory: str, width: int, count: int) -> None:
    source, options = folder / "rows.npy", {"memory": memory, "force": True}
    rows = np.lib.format.open_memmap(source, "w+", np.uint8, (count, width))
    for start in range(0, count if count < HUGE else 0, 1 << 20):
        part = rows[start : start + (1 << 20)]
        part[:] = np.random.default_rng(start).integers(100, size=part.shape)
    rows[-1] = 250
    rows = part = None

    def cluster(k: int, init: object, max_iter: int) -> streamkm.Run:
        return streamkm.cluster(source, k, folder / "r.h5", init=init, max_iter=max_iter, **options)

    def label_the_last_row() -> None:
        run = cluster(2, [[0] * width, [250] * width], 0)
        assert (run.sizes.tolist(), run.output.read("labels", -1)[0]) == ([count - 1, 1], 1)

    jobs: dict[str, Callable[[], object]] = {"given centers": label_the_last_row}
    if count < HUGE:
        jobs |= {init: partial(cluster, 4, init, 1) for init in INITIALIZERS}
        jobs["convert"] = partial(streamkm.convert, source, folder / "s.h5", **options)
    for name, job in jobs.items():
        line(f"{count:,}", name, *watched(job))


if __name__ == "__main__":
    streamkm.cluster(np.eye(3), 2, init="orthogonal", n_init=2)
    header("Rows", "Job", "Seconds", "Peak anonymous memory, MB")
    for size in sys.argv[4:]:
        measure(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(size))
