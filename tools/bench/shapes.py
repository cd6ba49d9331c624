"""A search for cliffs: every shape and number type beside scikit-learn.

Each cell of the table is the least, over the four types, of scikit-learn's time divided by ours,
for 10 iterations and labels. Rows are added until scikit-learn has about a second of work.
"""

import warnings
from functools import partial

import numpy as np
from peers import ours, scikit_learn
from timing import best_of, header, line, random_start
from workloads import mixture

WIDTHS = (1, 2, 3, 11, 50, 200, 1000, 3072)
KS = (2, 10, 50, 300, 5000)
TYPES = ("float16", "float32", "float64", "uint8")
ITERATIONS = 10


def worst_ratio(d: int, k: int) -> str:
    nanoseconds_a_row = 10 + 0.6 * d + k * (0.5 + d / 75)
    base = mixture(max(int(1e9 / ITERATIONS / nanoseconds_a_row), 2 * k), d, seed=1)
    ratios = {}
    for dtype in TYPES:
        rows = (
            (16 * base + 128).clip(0, 255).astype(dtype) if dtype == "uint8" else base.astype(dtype)
        )
        start = random_start(rows, k)
        our_time, their_time = (
            best_of(partial(fit, rows, start, ITERATIONS), 1)[0] for fit in (ours, scikit_learn)
        )
        ratios[dtype] = their_time / our_time
    worst = min(ratios, key=ratios.get)
    return f"{ratios[worst]:.1f} ({worst})"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for warm_up in (ours, scikit_learn):
        warm_up(np.eye(3), np.eye(3), 1)
    header("d", *(f"k = {k}" for k in KS))
    for width in WIDTHS:
        line(width, *(worst_ratio(width, k) for k in KS))
