"""Lloyd's iterations beside the peers: lloyd.py [WORKLOAD...]

Each library gets the same float32 rows and start, runs 20 iterations, and labels every row.
"""

import statistics
import sys
import warnings
from functools import partial

from peers import PEERS, ours
from timing import best_of, header, line, loss, random_start
from workloads import WORKLOADS, load

ITERATIONS = 20


def compare(name: str) -> float:
    rows, k = load(name)
    start, seconds = random_start(rows, k), {}
    for library, fit in {"streamkm": ours, **PEERS}.items():
        fit(rows[: 40 * k], start, 1)  # Imports and compiled code.
        seconds[library], result = best_of(partial(fit, rows, start, ITERATIONS))
        ratio = seconds[library] / seconds["streamkm"]
        line(name, library, f"{seconds[library]:.2f}", f"{ratio:.1f}", f"{loss(rows, *result):.7g}")
    return min(seconds[peer] for peer in PEERS) / seconds["streamkm"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header("Workload", "Library", "Seconds", "Times ours", "Loss")
    ratios = {name: compare(name) for name in sys.argv[1:] or WORKLOADS}
    print("\nTimes the fastest peer:", ", ".join(f"{n} {r:.1f}" for n, r in ratios.items()))
    print(f"Geometric mean: {statistics.geometric_mean(ratios.values()):.1f}")
