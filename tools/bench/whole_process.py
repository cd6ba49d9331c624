"""From a text file to labels, whole process, beside a pandas and scikit-learn script."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_of, header, line
from workloads import mixture

SCRIPT = """
import sys, numpy, pandas
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
rows = pandas.read_csv("rows.txt", sep=" ", header=None, engine="pyarrow").to_numpy()
labels = KMeans({k}, random_state=0).fit_predict({rows})
pandas.Series(labels).to_csv("theirs.txt", header=False, index=False)
"""
CASES = [
    (1_000_000, 32, 32, "psc --num_clusters 32 --input rows.txt --output ours.txt"),
    (2_000, 32, 10, "cluster rows.txt -k 10 -o run.zarr --force"),
]


if __name__ == "__main__":
    header("Rows", "Command", "streamkm, s", "Script, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        for n, d, k, words in CASES:
            np.savetxt(Path(folder, "rows.txt"), mixture(n, d), "%.6g")
            source = SCRIPT.format(k=k, rows="normalize(rows)" if "psc" in words else "rows")
            ours, _ = best_of(
                partial(run, [Path(sys.executable).with_name("streamkm"), *words.split()])
            )
            theirs, _ = best_of(partial(run, [sys.executable, "-c", source]))
            line(
                f"{n:,} × {d}",
                words.split()[0],
                f"{ours:.2f}",
                f"{theirs:.2f}",
                f"{theirs / ours:.1f}",
            )
