"""`KMeans.predict` beside scikit-learn's, with the same centers.

Each cell is scikit-learn's time divided by ours: for about 25 ms of its work, and for about 250 ms.
"""

import warnings
from functools import lru_cache, partial

import numpy as np
from sklearn.cluster import KMeans
from timing import best_of, header, line, random_start
from workloads import mixture

import streamkm

WIDTHS = (2, 11, 50, 128, 384, 1536)
KS = (2, 10, 50, 256, 1024, 4096)


@lru_cache(1)
def pool(d: int) -> np.ndarray:
    return mixture(int(2.5e8 / (4 + 0.35 * d)), d, seed=1)


def ratios(d: int, k: int) -> str:
    nanoseconds_a_row = 4 + 0.35 * d + k * (0.35 + d / 190)
    rows = pool(d)[: max(int(2.5e8 / nanoseconds_a_row), k)]
    start = random_start(rows, k)
    models = [
        kind(k, init=start, n_init=1, max_iter=1).fit(start) for kind in (streamkm.KMeans, KMeans)
    ]
    found = []
    for part in (rows[: len(rows) // 10], rows):
        ours, theirs = (best_of(partial(model.predict, part))[0] for model in models)
        found.append(f"{theirs / ours:.1f}")
    return " / ".join(found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header("d", *(f"k = {k}" for k in KS))
    for width in WIDTHS:
        line(width, *(ratios(width, k) for k in KS))
