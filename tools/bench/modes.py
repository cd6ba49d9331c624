"""What each way of running costs, on the work of lloyd.py: modes.py [WORKLOAD...]"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from peers import ours
from timing import best_of, header, line, random_start
from workloads import WORKLOADS, load

import streamkm
from streamkm.core.distance import to_unit_length

BIN = Path(sys.executable).parent
ITERATIONS = 20
SWEEP = np.arange(1, 9)
LLOYD = f"--init start.npy --max-iter {ITERATIONS} --tol 0"


def command(folder: Path, k: int, ranks: int, threads: int, settings: str = LLOYD) -> float:
    flags = f"-k {k} {settings} --threads {threads}"
    words = f"cluster rows.zarr -o run.zarr {flags} --force --json --quiet".split()
    launched = [BIN / "mpiexec", "-n", str(ranks), BIN / "streamkm", *words]
    return json.loads(subprocess.check_output(launched, cwd=folder))["timings"]["total"]


def compare(name: str, folder: Path) -> None:
    rows, k = load(name)
    start = random_start(rows, k)
    np.save(folder / "start.npy", start)
    store = streamkm.convert(rows, folder / "rows.zarr", force=True)

    def seconds(data: object, centers: np.ndarray, **options: str) -> float:
        return best_of(partial(ours, data, centers, ITERATIONS, **options), enough=5)[0]

    # Scaled rows cluster differently, so l2 is compared with the same rows scaled beforehand.
    unit_start, unit_rows = to_unit_length(start), to_unit_length(rows).astype(np.float32)
    l2 = seconds(rows, unit_start, normalize="l2") / seconds(unit_rows, unit_start)
    mapped = seconds(store, start) / seconds(rows, start)
    one, threads, ranks = (command(folder, k, *shape) for shape in ((1, 1), (1, 2), (2, 1)))
    alone, together = (min(command(folder, k, n, 1, "") for _ in range(3)) for n in (1, 2))
    sweep, largest = (best_of(partial(streamkm.cluster, rows, ks))[0] for ks in (SWEEP * k // 8, k))
    ratios = l2, mapped, ranks / threads, one / ranks, alone / together, sweep / largest
    line(name, *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    streamkm.cluster(np.eye(3), 2)  # Compiles.
    lloyd = "l2 ÷ none", "Store ÷ array", "2 ranks ÷ 2 threads", "1 thread ÷ 2 ranks"
    header("Workload", *lloyd, "The same by default", "Eight k ÷ the largest")
    with tempfile.TemporaryDirectory() as temporary:
        for workload in sys.argv[1:] or WORKLOADS:
            compare(workload, Path(temporary))
