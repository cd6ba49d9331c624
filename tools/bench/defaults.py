"""Loss and time as users get them, exact labels included: defaults.py [--high] [CASE... | predict]

A case is WORKLOAD or WORKLOAD:K. Each library runs with its own defaults. `--high` compares our
highest effort with 25 epochs of e-means instead. `predict` labels `tokens` with 1024 centers.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from faiss.contrib.e_means import NumpyEmeans
from peers import Fit
from sklearn.cluster import KMeans
from superkmeans import SuperKMeans
from timing import best_of, header, line, loss
from workloads import WORKLOADS, load

import streamkm


def ours(rows: np.ndarray, k: int, **options: object) -> Fit:
    run = streamkm.cluster(rows, k, **options)
    return run.centers, run.labels


def e_means(rows: np.ndarray, k: int, epochs: int = 5) -> Fit:
    model = NumpyEmeans(rows.shape[1], k, nepochs=epochs)
    centers, _ = model.train(rows)
    return centers, model.assign(rows)[1].ravel()


def with_faiss(rows: np.ndarray, k: int) -> Fit:
    model = faiss.Kmeans(rows.shape[1], k)
    model.train(rows)
    return model.centroids, model.assign(rows)[1]


def superkmeans(rows: np.ndarray, k: int) -> Fit:
    model = SuperKMeans(k, rows.shape[1])
    centers = model.train(rows)
    return centers, model.assign(rows, centers)


def predictions(rows: np.ndarray, k: int) -> dict[str, Callable[[], Fit]]:
    run = streamkm.cluster(rows, k, effort="low")
    centers, index = run.centers.astype(np.float32), faiss.IndexFlatL2(rows.shape[1])
    index.add(centers)
    model = KMeans(k, init=centers, max_iter=1).fit(centers)
    return {
        "streamkm": lambda: (centers, run.predict(rows)),
        "scikit-learn": lambda: (model.cluster_centers_, model.predict(rows)),
        "faiss": lambda: (centers, index.search(rows, 1)[1][:, 0]),
    }


DEFAULTS = {
    "streamkm": ours,
    "streamkm --effort low": partial(ours, effort="low"),
    "e-means": e_means,
    "faiss": with_faiss,
    "SuperKMeans": superkmeans,
}
HIGH = {
    "streamkm --effort high": partial(ours, effort="high"),
    "e-means, 25 epochs": partial(e_means, epochs=25),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ours(np.eye(3), 2)
    cases = [word for word in sys.argv[1:] if word != "--high"]
    header("Case", "Library", "Seconds", "Loss")
    for case in cases or [*WORKLOADS, "sift:4096", "tokens:8192"]:
        name, _, count = case.partition(":")
        rows, k = load("tokens" if name == "predict" else name)
        k, fits = int(count or k), HIGH if "--high" in sys.argv else DEFAULTS
        bound = {library: partial(fit, rows, k) for library, fit in fits.items()}
        for library, fit in (predictions(rows, k) if name == "predict" else bound).items():
            seconds, result = best_of(fit, enough=3)
            line(case, library, f"{seconds:.2f}", f"{loss(rows, *result):.6g}")
