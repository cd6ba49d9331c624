"""Time and memory as the rows grow: growth.py FOLDER MEMORY WIDTH ROWS...

The rows are a sparse uint8 file of zeros, but for the last two. Give more than 2^31 of them to try
64-bit counts; that takes 35 bytes of disk a row.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
from timing import header, line

import streamkm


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
    rows[-2:] = [[10], [200]]
    del rows

    def cluster(init: object) -> None:
        run = streamkm.cluster(source, 3, folder / "run.h5", init=init, max_iter=1, **options)
        last = run.output.read("labels", count - 1)[0]
        assert isinstance(init, str) or (run.sizes[last], run.centers[last, 0]) == (1, 200)

    given = [[value] * width for value in (1, 11, 199)]
    line(count, "given centers", *watched(lambda: cluster(given)))
    if count < 1 << 31:
        for init in ("auto", "k-means++", "orthogonal", "random"):
            line(count, init, *watched(lambda init=init: cluster(init)))
        line(
            count, "convert", *watched(lambda: streamkm.convert(source, folder / "s.h5", **options))
        )


if __name__ == "__main__":
    streamkm.cluster(np.eye(3), 2, init="orthogonal", n_init=2)
    header("Rows", "Job", "Seconds", "Peak anonymous memory, MB")
    for size in sys.argv[4:]:
        measure(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(size))
