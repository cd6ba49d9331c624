"""kill -9 at random moments of each job, then resume: kill_points.py [KILLS [SEED]]

Every run gets random settings, and every attempt random ranks and threads.
Each finished run must equal an uninterrupted one.
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse

import streamkm
from streamkm.storage.files.atomic_writes import remove

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from processes import command, kill_tree, start
from runs import blobs, differences
from sparse_data import documents

ROWS = blobs(400_000, 3, spread=1.0).round(4)
CHOICES = {
    "init": ["auto", "auto", "auto", "orthogonal", "random", "k-means++"],
    "k": ["12", "40", "5,9"],
    "effort": ["low", "normal"],
    "normalize": ["none", "none", "standard", "l2"],
    "n-init": [1, 1, 2],
    "sample": [None, None, 50_000],
    "weights": [None, None, "weights.npy"],
    "probes": [None, None, 2],
    "spherical": [None, None, None, True],
    "balanced": [None, None, True],
}


def finish_despite_kills(words: list, output: str, rng: random.Random, kills: Counter) -> None:
    claims, longest = Path(f"{output}.partial"), 0.3
    while True:
        earlier = set(claims.glob("claim@*"))
        resources = ["--threads", rng.choice([1, 2]), *rng.choice([[], ["--memory", "1G"]])]
        flags = ["--checkpoint-every", 0, "--quiet", *resources]
        job = start(*words, *flags, ranks=rng.choice([1, 1, 1, 2, 3]))
        while job.poll() is None and not set(claims.glob("claim@*")) - earlier:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, longest := longest * 1.05))  # Some stages start over.
        if job.poll() is not None:
            assert job.returncode == 0, job.communicate()
            return
        kill_tree(job)
        stage = "committing" if Path(output).exists() else streamkm.info(output)["stage"]
        kills[f"{words[0]}: {stage}"] += 1


def main(wanted: int = 200, seed: int = 0) -> None:
    rng, kills, runs = random.Random(seed), Counter(), 0
    np.savetxt("rows.txt", ROWS, "%.4f")
    scipy.sparse.save_npz("rows.npz", documents(len(ROWS), 2500, length=6))
    np.save("weights.npy", np.arange(len(ROWS)) % 4)
    while kills.total() < wanted:
        store, run, top = (f"{name}{runs}{rng.choice(['.zarr', '.h5'])}" for name in "srt")
        settings = {name: value for name in CHOICES if (value := rng.choice(CHOICES[name]))}
        source = rng.choice(["rows.txt", "rows.npz"])
        is_plain = not settings.get("balanced")
        if not is_plain:
            settings.pop("sample", None)
        if source == "rows.npz":  # These would make the rows dense.
            settings.pop("probes", None)
            settings.pop("spherical" if settings["normalize"] == "standard" else "", None)
        flags = ["--max-iter=8", f"-k{settings.pop('k')}"]
        flags += [
            f"--{name}" + f"={value}" * (value is not True) for name, value in settings.items()
        ]
        command("cluster", source, *flags, "-o", "whole.h5", "--force")
        probes = [flag for flag in flags if flag.startswith("--probes")]
        compressed = rng.choice([[], ["--compress"]])
        finish_despite_kills(["convert", source, store, *compressed], store, rng, kills)
        finish_despite_kills(["cluster", store, *flags, "-o", run], run, rng, kills)
        finish_despite_kills(
            ["predict", run, store, "--top", 2, *probes, "-o", top], top, rng, kills
        )
        whole = streamkm.load("whole.h5")
        assert differences(streamkm.load(run), whole) == [], flags
        labels = whole.labels if is_plain else whole.predict(source, probes=settings.get("probes"))
        assert np.array_equal(streamkm.load(top).top_labels[:, 0], labels), flags
        assert not list(Path().glob("*.partial"))
        for output in (store, run, top):
            remove(Path(output))
        runs += 1
    print(f"{runs} runs equal the uninterrupted ones, after {kills.total()} kills:")
    print(*(f"{count:5} {stage}" for stage, count in sorted(kills.items())), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*map(int, sys.argv[1:]))
