"""Each library doing the same work: Lloyd's iterations from given centers, then labels."""

from collections.abc import Callable
from functools import partial

import numpy as np

Fit = tuple[np.ndarray, np.ndarray]  # centers, labels


def ours(rows: np.ndarray, start: np.ndarray, iterations: int, **options: object) -> Fit:
    import streamkm

    result = streamkm.cluster(rows, len(start), init=start, max_iter=iterations, tol=0, **options)
    return result.centers, result.labels


def _estimator(kind: type, rows: np.ndarray, start: np.ndarray, iterations: int) -> Fit:
    model = kind(len(start), init=start, n_init=1, max_iter=iterations, tol=0).fit(rows)
    return model.cluster_centers_, model.labels_


def scikit_learn(rows: np.ndarray, start: np.ndarray, iterations: int) -> Fit:
    from sklearn.cluster import KMeans

    return _estimator(KMeans, rows, start, iterations)


def intelex(rows: np.ndarray, start: np.ndarray, iterations: int) -> Fit:
    from sklearnex.cluster import KMeans

    return _estimator(KMeans, rows, start, iterations)


def faiss(rows: np.ndarray, start: np.ndarray, iterations: int) -> Fit:
    from faiss import Kmeans

    model = Kmeans(rows.shape[1], len(start), niter=iterations, max_points_per_centroid=len(rows))
    model.train(rows, init_centroids=start)
    return model.centroids, model.assign(rows)[1]


def superkmeans(rows: np.ndarray, start: np.ndarray, iterations: int, quantizer: str) -> Fit:
    """It takes no starting centers, so it draws its own k random rows."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(
        *start.shape,
        hierarchical=False,
        quantizer=quantizer,
        iters=iterations,
        sampling_fraction=1.0,
        max_points_per_cluster=len(rows),
        early_termination=False,
    )
    centers = model.train(rows)
    return centers, model.assign_training_points(rows, centers)


PEERS: dict[str, Callable[[np.ndarray, np.ndarray, int], Fit]] = {
    "scikit-learn": scikit_learn,
    "intelex": intelex,
    "faiss": faiss,
    "superkmeans": partial(superkmeans, quantizer="f32"),
    "superkmeans-sq8": partial(superkmeans, quantizer="sq8"),
}
