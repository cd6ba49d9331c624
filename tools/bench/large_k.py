"""Very many centers: large_k.py [sift3m | tokens | growth | recall]..."""

import sys
from functools import partial

import faiss
import numpy as np
from superkmeans import SuperKMeans
from timing import best_of, header, line, loss
from workloads import load

import streamkm

COLUMNS = "Seconds", "Mean squared distance", "Exact labels"


def ours(name: str, rows: np.ndarray, k: int, repeats: int = 1, **options: object) -> None:
    seconds, run = best_of(partial(streamkm.cluster, rows, k, **options), repeats, enough=30)
    line(name, f"{seconds:.1f}", f"{run.inertia / len(rows):.6g}", f"{run.exact_share or 1:.1%}")


def sift3m() -> None:
    rows, k = load("sift3m")
    header("sift3m", *COLUMNS)
    ours("--probes 5", rows, k, 2, probes=5)
    ours("--probes 3 --effort low", rows, k, 2, probes=3, effort="low")
    model = SuperKMeans(k, rows.shape[1], hierarchical=True)
    training, centers = best_of(partial(model.train, rows), 1)
    line("SuperKMeans' hierarchy, centers alone", f"{training:.1f}", "", "")
    labelling, labels = best_of(partial(model.assign_training_points, rows, centers), 1)
    mean = loss(rows, centers, labels) / len(rows)
    line("With its labels", f"{training + labelling:.1f}", f"{mean:.6g}", "")


def tokens() -> None:
    rows = load("tokens")[0]
    header("tokens, k = 8192", *COLUMNS)
    for probes in (None, 12):
        ours(f"--probes {probes}" if probes else "Exact", rows, 8192, 3, probes=probes)


def growth() -> None:
    rows = load("many")[0]
    header("many, --probes 4", *COLUMNS)
    for k in (16_384, 262_144):
        ours(f"k = {k:,}", rows, k, probes=4)


def recall_by_rows_scanned(index: faiss.Index, queries: np.ndarray, truth: np.ndarray) -> list:
    """Of the 10 nearest, when 1%, 2% and 5% of the rows are scanned."""
    scanned, found = [], []
    for index.nprobe in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96):
        faiss.cvar.indexIVF_stats.reset()
        results = index.search(queries, 10)[1]
        scanned.append(faiss.cvar.indexIVF_stats.ndis / len(queries) / index.ntotal)
        found.append((results[:, :, None] == truth[:, None]).any(axis=1).mean())
    return [
        f"{value:.1%}" for value in np.interp(np.log([0.01, 0.02, 0.05]), np.log(scanned), found)
    ]


def recall() -> None:
    header("Rows", "1,024 lists from", "1% scanned", "2%", "5%")
    for name in ("sift", "tokens"):
        queries, rows = np.split(np.random.default_rng(0).permutation(load(name)[0]), [2000])
        truth, width = faiss.knn(queries, rows, 10)[1], rows.shape[1]
        fits = {"streamkm": {}, "--balanced": {"balanced": True}}
        for trainer in (*fits, "faiss"):
            centroids = faiss.IndexFlatL2(width)
            if trainer in fits:
                centroids.add(
                    streamkm.cluster(rows, 1024, **fits[trainer]).centers.astype(np.float32)
                )
            index = faiss.IndexIVFFlat(centroids, width, 1024)
            index.train(rows)  # This keeps centroids that are there.
            index.add(rows)
            line(name, trainer, *recall_by_rows_scanned(index, queries, truth))


if __name__ == "__main__":
    streamkm.cluster(np.eye(50), 9, probes=1)  # Compiles.
    streamkm.cluster(np.eye(50), 9)
    for part in sys.argv[1:] or ("sift3m", "tokens", "growth", "recall"):
        globals()[part]()
