"""`dedup` beside a NumPy script, and `update` beside a full fit and `MiniBatchKMeans`."""

from functools import partial

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from timing import best_of, header, line
from workloads import load

import streamkm

NAMES, PARTS = ("sift", "fashion", "tokens"), 10


def one_product_a_cluster(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """In the rows' own float32, so its last digits are not exact."""
    highest, nearest = np.empty(len(rows)), np.empty(len(rows), int)
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        unit = rows[members]
        unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-30)
        cosines = np.tril(unit @ unit.T, -1)
        best = cosines.argmax(axis=1)
        highest[members], nearest[members] = cosines[np.arange(len(best)), best], members[best]
    return highest


def dedup(name: str, k: int = 256) -> None:
    rows = load(name)[0]
    run = streamkm.cluster(rows, k, spherical=True)
    ours, found = best_of(partial(streamkm.dedup, run, data=rows))
    theirs, highest = best_of(partial(one_product_a_cluster, rows, run.labels))
    error = np.nanmax(np.abs(np.maximum(found.similarity, 0) - highest))
    line(name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", f"{error:.0e}")


def updates(name: str, seed: int = 0) -> None:
    rows, k = load(name)
    parts = np.array_split(np.random.default_rng(seed).permutation(rows), PARTS)

    def fitted(model: streamkm.KMeans | MiniBatchKMeans) -> np.ndarray:
        return [model.partial_fit(part).cluster_centers_ for part in parts][-1]

    full = streamkm.cluster(rows, k, seed=seed).inertia
    cells = []
    for kind in (streamkm.KMeans, MiniBatchKMeans):
        seconds, centers = best_of(lambda kind=kind: fitted(kind(k, random_state=seed)), 2)
        loss = streamkm.cluster(rows, k, init=centers, max_iter=0).inertia
        cells.append(f"{seconds:.2f} s, {loss / full - 1:+.2%}")
    line(name, *cells)


if __name__ == "__main__":
    header("Workload", "dedup, s", "NumPy, s", "Ratio", "Largest difference")
    for workload in NAMES:
        dedup(workload)
    header("Workload", "update", "MiniBatchKMeans")
    for workload in NAMES:
        updates(workload)
