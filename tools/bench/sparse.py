"""Sparse rows: sparse.py [lloyd | default | store FOLDER]

Each fit of `lloyd` is a process of its own, for its peak of memory. `store` writes `gcide`
160 times over (5 GB), to be clustered under a limit on memory.
"""

import contextlib
import io
import json
import resource
import subprocess
import sys
from functools import partial

import numpy as np
import scipy.sparse
from timing import best_of, header, line
from workloads import CACHE, gcide

ITERATIONS = 10


def rows() -> scipy.sparse.csr_matrix:
    if not (path := CACHE / "gcide.npz").exists():
        scipy.sparse.save_npz(path, gcide()[0].sorted_indices(), compressed=False)
    return scipy.sparse.load_npz(path)


def with_streamkm(matrix, start) -> float:
    import streamkm

    return streamkm.cluster(matrix, start.shape[0], init=start, max_iter=ITERATIONS, tol=0).inertia


def with_sklearn(matrix, start) -> float:
    from sklearn.cluster import KMeans

    model = KMeans(start.shape[0], init=start.toarray(), n_init=1, max_iter=ITERATIONS, tol=0)
    return model.fit(matrix).inertia_


def with_sparsekmeans(matrix, start, method: str) -> None:
    import graphblas
    import sparsekmeans

    model = getattr(sparsekmeans, method)(n_clusters=start.shape[0], max_iter=ITERATIONS, tol=0)
    model._initialize_centroids = lambda _: graphblas.io.from_scipy_sparse(start)
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(matrix)


FITS = {
    "streamkm": with_streamkm,
    "scikit-learn": with_sklearn,
    "sparsekmeans, Lloyd": partial(with_sparsekmeans, method="LloydKmeans"),
    "sparsekmeans, Elkan": partial(with_sparsekmeans, method="ElkanKmeans"),
}


def one_fit(name: str, k: int) -> None:
    matrix = rows()
    start = matrix[np.random.default_rng(0).choice(matrix.shape[0], k, replace=False)]
    # A row with no term of any center would be tied among all, and each library rounds otherwise.
    start = scipy.sparse.diags(1 + 1e-9 * np.arange(k)) @ start
    FITS[name](matrix[:2000], start[:2])  # Imports are not timed.
    seconds, loss = best_of(partial(FITS[name], matrix, start), 3, 12)
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, loss]))


def lloyd() -> None:
    header("k", "Fit", "Seconds", "Peak, GiB", "Loss")
    for k in ("100", "1000"):
        for name in FITS:
            seconds, peak, loss = json.loads(subprocess.check_output([*ITSELF, name, k]))
            line(k, name, f"{seconds:.2f}", f"{peak:.2f}", f"{loss:.12g}" if loss else "")


def default() -> None:
    from sklearn.cluster import KMeans

    import streamkm

    header("k", "Fit", "Seconds", "Loss", "Clusters of one row")
    for k in (100, 1000):
        for name, kind in (("streamkm", streamkm.KMeans), ("scikit-learn", KMeans)):
            seconds, model = best_of(partial(kind(k, random_state=0).fit, rows()), 2, 20)
            alone = np.count_nonzero(np.bincount(model.labels_) == 1)
            line(str(k), name, f"{seconds:.1f}", f"{model.inertia_:.0f}", str(alone))


def store(folder: str) -> None:
    import streamkm

    streamkm.convert([rows()] * 160, f"{folder}/gcide.zarr", force=True)


ITSELF = [sys.executable, __file__]

if __name__ == "__main__" and sys.argv[1] in FITS:
    one_fit(sys.argv[1], int(sys.argv[2]))
elif __name__ == "__main__":
    {"lloyd": lloyd, "default": default, "store": store}[sys.argv[1]](*sys.argv[2:])
