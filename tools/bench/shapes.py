"""A search for cliffs: every shape and number type beside scikit-learn and faiss.

Each cell of the table is the least, over the four types, of the quicker one's time divided by ours,
for 10 iterations and labels. Rows are added until scikit-learn has about a second of work. faiss
takes only float32.
"""

import warnings
from functools import partial

from peers import faiss, ours, scikit_learn
from timing import best_of, header, line, random_start
from workloads import mixture

WIDTHS = (1, 3, 11, 16, 50, 200, 1000, 3072)
KS = (2, 5, 10, 50, 300, 5000)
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
        fits = (ours, scikit_learn, faiss)[: 2 + (dtype == "float32")]
        own, *others = (best_of(partial(fit, rows, start, ITERATIONS), 2, 0.8)[0] for fit in fits)
        ratios[dtype] = min(others) / own
    worst = min(ratios, key=ratios.get)
    return f"{ratios[worst]:.1f} ({worst})"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for warm_up in (ours, scikit_learn, faiss):
        for width in (3, 200):
            warm_up(rows := mixture(200, width), rows[:3], 1)
    header("d", *(f"k = {k}" for k in KS))
    for width in WIDTHS:
        line(width, *(worst_ratio(width, k) for k in KS))
