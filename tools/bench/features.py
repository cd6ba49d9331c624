"""Every feature through every interface, beside the usual way: features.py [calls] [commands]

Nothing was tuned on these rows: groups of very unequal size and spread, with heavy tails.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import io, sparse
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize, scale
from timing import best_of, header, line

import streamkm

BIN = Path(sys.executable).parent
SIZES = {"tiny": (150, 4, 3), "small": (5_000, 20, 8), "large": (1_000_000, 48, 40)}
Call = Callable[[], object]

PRELUDE = "import numpy as np, pandas as pd\n"
FIT = "from sklearn.cluster import KMeans; model = KMeans({k}).fit(rows); "
SAVE = "np.savez('theirs.npz', centers=model.cluster_centers_, labels=model.labels_)"
COLUMNS = (
    "import h5py; run = h5py.File('run.h5'); "
    "table = pd.DataFrame({{name: run[name][:] for name in ('labels', 'distances')}}); "
)
COMMANDS = {
    "convert rows.csv out.zarr": (
        "import zarr; rows = pd.read_csv('rows.csv', index_col=0, engine='pyarrow'); "
        "zarr.create_array('theirs.zarr', data=rows.to_numpy(), compressors=None, overwrite=True)"
    ),
    "convert rows.npy out.h5": (
        "import h5py; h5py.File('theirs.h5', 'w').create_dataset('x', data=np.load('rows.npy'))"
    ),
    "cluster rows.npy -k {k} -o out.h5": "rows = np.load('rows.npy'); " + FIT + SAVE,
    "cluster rows.csv -k {k} -o out.h5": (
        "rows = pd.read_csv('rows.csv', index_col=0, engine='pyarrow'); " + FIT + SAVE
    ),
    "cluster rows.parquet -k {k} -o out.h5": (
        "rows = np.stack(pd.read_parquet('rows.parquet').vector); " + FIT + SAVE
    ),
    "predict run.h5 rows.npy -o out.h5": (
        "import h5py; from sklearn.metrics import pairwise_distances_argmin_min as nearest; "
        "rows = np.load('rows.npy'); centers = h5py.File('run.h5')['centers'][:]; "
        "np.savez('theirs.npz', *nearest(rows, centers.astype(rows.dtype)))"
    ),
    "export run.h5 -o out.csv": COLUMNS + "table.to_csv('theirs.csv')",
    "export run.h5 -o out.parquet --by-cluster": (
        COLUMNS + "table.sort_values(['labels', 'distances']).to_parquet('theirs.parquet')"
    ),
    "report run.h5 -o out.html": COLUMNS
    + (
        "import matplotlib.pyplot as plt; from sklearn import decomposition, metrics; "
        "few = table.sample(min(3000, len(table))); rows = np.load('rows.npy')[few.index]; "
        "_, axes = plt.subplots(4); axes[0].plot(run['history'][:]); "
        "axes[1].plot(run['sizes'][:]); "
        "axes[2].scatter(*decomposition.PCA(2).fit_transform(rows).T, c=few.labels); "
        "axes[3].hist(metrics.silhouette_samples(rows, few.labels)); plt.savefig('theirs.svg'); "
        "table.groupby('labels').distances.agg(['idxmin', 'idxmax']).to_html('theirs.html')"
    ),
    "export run.h5 -o out.parquet --with-input": COLUMNS
    + "pd.read_parquet('rows.parquet').assign(cluster=table.labels.values).to_parquet('theirs.pq')",
    "export run.h5 -o out.parquet --per-cluster 10": COLUMNS
    + "table.sort_values('distances').groupby('labels').head(10).to_parquet('theirs.parquet')",
    "update run.h5 rows.npy -o out.h5": (
        "import h5py; from sklearn.cluster import MiniBatchKMeans; "
        "start = h5py.File('run.h5')['centers'][:]; "
        "model = MiniBatchKMeans({k}, init=start).partial_fit(np.load('rows.npy')); " + SAVE
    ),
    "convert rows.mtx out.h5": (
        "from scipy import io, sparse; "
        "sparse.save_npz('theirs.npz', io.mmread('rows.mtx').tocsr(), compressed=False)"
    ),
    "cluster rows.svm -k {k} -o out.h5": (
        "from sklearn.datasets import load_svmlight_file; "
        "rows = load_svmlight_file('rows.svm')[0]; "
        "rows.indices, rows.indptr = rows.indices.astype('i4'), rows.indptr.astype('i4'); "
        + FIT
        + SAVE
    ),
    "info rows.csv": "pd.read_csv('rows.csv', engine='pyarrow').info()",
}


def uneven_groups(n: int, d: int, groups: int) -> np.ndarray:
    rng = np.random.default_rng(5)
    chances = rng.lognormal(size=groups)
    group = rng.choice(groups, n, p=chances / chances.sum())
    noise = rng.standard_t(5, (n, d)) * rng.uniform(0.3, 1.5, (groups, 1))[group]
    return (rng.normal(size=(groups, d))[group] + noise).astype(np.float32)


def texts(n: int, topics: int) -> sparse.csr_array:
    """Counts of 20,000 words with Zipf's law, of which each topic has its own order."""
    rng = np.random.default_rng(5)
    words = (rng.zipf(1.2, (n, 20)) + 97 * rng.integers(topics, size=(n, 1))) % 20_000
    cells = np.arange(n, dtype=np.int32).repeat(20), words.ravel().astype(np.int32)
    return normalize(sparse.csr_array((np.ones(words.size), cells), (n, 20_000)))


def calls(rows: np.ndarray, k: int) -> Iterator[tuple[str, Call | None, Call, Call]]:
    """Each feature as a function, through the estimator, and in scikit-learn."""
    weights, frame = np.random.default_rng(0).uniform(size=len(rows)), pd.DataFrame(rows)
    ks, start = [k - 1, k, k + 1], rows[:k]

    def fit(data: object, weights: object = None, count: object = k, **options: object) -> tuple:
        return (
            partial(streamkm.cluster, data, count, weights=weights, **options),
            partial(streamkm.KMeans(count, random_state=0, **options).fit, data, None, weights),
        )

    def usual(data: object, weights: object = None, count: int = k, **options: object) -> KMeans:
        return KMeans(count, random_state=0, **options).fit(data, sample_weight=weights)

    def sweep() -> None:
        for count in ks:
            silhouette_score(rows, usual(rows, count=count).labels_, sample_size=4096)

    yield "fit", *fit(rows), partial(usual, rows)
    yield "fit, DataFrame", *fit(frame), partial(usual, frame)
    yield "fit, weights", *fit(rows, weights), partial(usual, rows, weights)
    yield "fit, standard", *fit(rows, normalize="standard"), lambda: usual(scale(rows))
    yield "fit, spherical", *fit(rows, spherical=True), lambda: usual(normalize(rows))
    for name, options in {
        "fit, k-means++": {"init": "k-means++"},
        "fit, 10 random starts": {"init": "random", "n_init": 10},
        "fit, given centers": {"init": start},
    }.items():
        yield name, *fit(rows, **options), partial(usual, rows, **options)
    yield "three k", *fit(rows, count=ks), sweep
    gaps = np.where(weights[:, None] < 0.1, np.nan, rows)
    yield (
        "fit, gaps",
        *fit(gaps, missing="mean"),
        lambda: usual(SimpleImputer().fit_transform(gaps)),
    )
    yield "fit, balanced (theirs is not)", *fit(rows, balanced=True), partial(usual, rows)
    yield "fit, sparse", *fit(words := texts(len(rows) // 5, 2 * k)), partial(usual, words)
    for name, data in {"predict, sparse": words, "predict one sparse row": words[:1]}.items():
        models = (*(call() for call in fit(words)), usual(words))
        yield name, *(partial(model.predict, data) for model in models)

    run, ours, theirs = (*(call() for call in fit(rows)), usual(rows))
    for name, data in {"predict": rows, "predict one row": rows[:1]}.items():
        yield name, *(partial(model.predict, data) for model in (run, ours, theirs))
    score = partial(streamkm.predict, run, rows)
    yield "score", score, partial(ours.score, rows), partial(theirs.score, rows)
    yield "transform", None, partial(ours.transform, rows), partial(theirs.transform, rows)
    batches = MiniBatchKMeans(k, init=theirs.cluster_centers_).partial_fit
    update = partial(streamkm.update, run, rows)
    yield "partial_fit", update, partial(ours.partial_fit, rows), partial(batches, rows)


def compare_calls() -> None:
    header("Rows", "Feature", "Function, ms", "Estimator, ms", "scikit-learn, ms")
    for size, (n, d, k) in SIZES.items():
        for name, *ways in calls(uneven_groups(n, d, 2 * k), k):
            times = (f"{1000 * best_of(way, enough=2)[0]:.1f}" if way else "" for way in ways)
            line(size, name, *times)


def compare_codebooks() -> None:
    """One of the many small fits of product quantization."""
    rows = np.random.default_rng(0).standard_normal((20_000, 8), np.float32)
    fits = (partial(model(256, random_state=0).fit, rows) for model in (streamkm.KMeans, KMeans))
    line("20,000 × 8", "fit, k = 256", "", *(f"{1000 * best_of(fit)[0]:.1f}" for fit in fits))


def compare_commands(folder: Path) -> None:
    header("Rows", "Command", "Alone, s", "On 2 ranks, s", "Script, s")
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    for size in ("small", "large"):
        n, d, k = SIZES[size]
        rows, ids = uneven_groups(n, d, 2 * k), pd.Index([f"r{at}" for at in range(n)], name="id")
        np.save(folder / "rows.npy", rows)
        pd.DataFrame(rows, ids).add_prefix("x").to_csv(folder / "rows.csv")
        pd.DataFrame({"vector": list(rows)}, ids).to_parquet(folder / "rows.parquet")
        io.mmwrite(folder / "rows.mtx", words := texts(n // 5, 2 * k))
        dump_svmlight_file(words, np.zeros(n // 5), str(folder / "rows.svm"))
        streamkm.cluster(folder / "rows.parquet", k, folder / "run.h5", force=True)
        for command, script in COMMANDS.items():
            words = [BIN / "streamkm", *command.format(k=k).split()]
            words += [] if command.startswith("info") else ["--force"]
            usual = [sys.executable, "-c", PRELUDE + script.format(k=k)]
            ways = (words, [BIN / "mpiexec", "-n", "2", *words], usual)
            times = (f"{best_of(partial(run, way), enough=4)[0]:.2f}" for way in ways)
            line(size, command.format(k=k), *times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    wanted = sys.argv[1:] or ["calls", "commands"]
    if "calls" in wanted:
        compare_calls()
        compare_codebooks()
    if "commands" in wanted:
        with tempfile.TemporaryDirectory() as temporary:
            compare_commands(Path(temporary))
