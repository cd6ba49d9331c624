"""Loss and time as users get them: defaults.py [WORKLOAD... | many | predict]

For a workload: each library's defaults, and ours with the flags that suit faiss's haste. `many` is
`tokens` at k = 8192 beside SuperKMeans' hierarchy. `predict` labels `tokens` with 1024 centers.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from peers import Fit
from sklearn.cluster import KMeans
from superkmeans import SuperKMeans
from timing import best_of, header, line, loss
from workloads import WORKLOADS, load

import streamkm


def ours(rows: np.ndarray, k: int, **options: object) -> Fit:
    run = streamkm.cluster(rows, k, **options)
    return run.centers, run.labels


def scikit_learn(rows: np.ndarray, k: int) -> Fit:
    model = KMeans(k, random_state=0).fit(rows)
    return model.cluster_centers_, model.labels_


def with_faiss(rows: np.ndarray, k: int) -> Fit:
    model = faiss.Kmeans(rows.shape[1], k)
    model.train(rows)
    return model.centroids, model.assign(rows)[1]


def hierarchy(rows: np.ndarray, k: int) -> Fit:
    model = SuperKMeans(k, rows.shape[1], hierarchical=True)
    centers = model.train(rows)
    return centers, model.assign_training_points(rows, centers)


def predictions(rows: np.ndarray, k: int) -> dict[str, Callable[[], Fit]]:
    run = streamkm.cluster(rows, k, init="random", max_iter=3)
    centers, index = run.centers.astype(np.float32), faiss.IndexFlatL2(rows.shape[1])
    index.add(centers)
    model = KMeans(k, init=centers, max_iter=1).fit(centers)
    return {
        "streamkm": lambda: (centers, run.predict(rows)),
        "scikit-learn": lambda: (model.cluster_centers_, model.predict(rows)),
        "faiss": lambda: (centers, index.search(rows, 1)[1][:, 0]),
    }


def contenders(case: str, rows: np.ndarray, k: int) -> dict[str, Callable[[], Fit]]:
    if case == "predict":
        return predictions(rows, k)
    if case == "many":
        fits = {"streamkm --max-iter 0": partial(ours, max_iter=0), "SuperKMeans": hierarchy}
        return {name: partial(fit, rows, 8192) for name, fit in fits.items()}
    hasty = {"init": "random", "sample": 300 * k, "tol": 5e-4}
    fits = {
        "streamkm": ours,
        f"streamkm --init random --sample {300 * k} --tol 5e-4": partial(ours, **hasty),
        "faiss": with_faiss,
        "scikit-learn": scikit_learn,
    }
    return {name: partial(fit, rows, k) for name, fit in fits.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ours(np.eye(3), 2)
    header("Case", "Library", "Seconds", "Loss")
    for case in sys.argv[1:] or [*WORKLOADS, "many", "predict"]:
        rows, k = load(case if case in WORKLOADS else "tokens")
        for library, fit in contenders(case, rows, k).items():
            seconds, result = best_of(fit, enough=3)
            line(case, library, f"{seconds:.2f}", f"{loss(rows, *result):.6g}")
