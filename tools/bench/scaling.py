"""Speed-up over MPI ranks of one thread each, on one machine: scaling.py FOLDER [MOST_RANKS]

8M × 128 float32 in a mapped store. `mpiexec` is taken from the PATH.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from timing import header, line
from workloads import mixture

import streamkm

FITS = {
    "Default, k = 1024": "-k 1024",
    "20 iterations, k = 256": "-k 256 --init random --max-iter 20 --tol 0",
}


def timings(folder: Path, flags: str, ranks: int) -> dict[str, float]:
    flags += " --threads 1 --force --json --quiet"
    program = [sys.executable, "-m", "streamkm", "cluster", "rows.h5", "-o", "run.h5"]
    launched = ["mpiexec", "-n", str(ranks), *program, *flags.split()]
    return json.loads(subprocess.check_output(launched, cwd=folder))["timings"]


if __name__ == "__main__":
    where, most = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else os.cpu_count()
    rows = mixture(8_000_000, 128, groups=1000)
    streamkm.convert(rows, where / "rows.h5", force=True)
    streamkm.cluster(rows[:100_000], 1024)  # Compiles.
    del rows
    header("Fit", "Ranks", "Efficiency", "Seconds")
    for name, flags in FITS.items():
        alone = 0.0
        for count in (1 << power for power in range(most.bit_length())):
            seconds = timings(where, flags, count)
            alone = alone or seconds["total"]
            stages = ", ".join(f"{stage} {time:.2f}" for stage, time in seconds.items())
            line(name, count, f"{alone / seconds['total'] / count:.0%}", stages)
