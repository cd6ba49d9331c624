"""kill -9 at random moments of convert and cluster, then resume: kill_points.py [KILLS [SEED]]

Every attempt gets a random number of ranks. Each finished run must equal an uninterrupted one.
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import streamkm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from processes import kill_tree, start, wait_for
from runs import blobs, differences


def finish_despite_kills(words: list[str], output: str, rng: random.Random, kills: Counter) -> None:
    claims = Path(f"{output}.partial")
    while True:
        earlier = set(claims.glob("claim@*"))
        job = start(*words, "--checkpoint-every", 0, "--quiet", ranks=rng.choice([1, 1, 1, 2, 3]))
        wait_for(lambda seen=earlier: set(claims.glob("claim@*")) - seen, job, may_end=True)
        time.sleep(rng.uniform(0, 0.45))
        if job.poll() is not None:
            assert job.returncode == 0, job.communicate()
            return
        kill_tree(job)
        stage = "committing" if Path(output).exists() else streamkm.info(output)["stage"]
        kills[f"{words[0]}: {stage}"] += 1


def main(wanted: int = 200, seed: int = 0) -> None:
    rng, kills, runs = random.Random(seed), Counter(), 0
    rows = blobs(700_000, 2, spread=1.0).round(4)
    np.savetxt("rows.txt", rows, "%.4f")
    whole = streamkm.cluster(rows, 12, init="orthogonal", max_iter=12)
    while kills.total() < wanted:
        store, run = (f"{name}{runs}{rng.choice(['.zarr', '.h5'])}" for name in ("store", "run"))
        finish_despite_kills(["convert", "rows.txt", store], store, rng, kills)
        flags = ["-k", "12", "--init", "orthogonal", "--max-iter", "12"]
        finish_despite_kills(["cluster", store, *flags, "-o", run], run, rng, kills)
        assert differences(streamkm.load(run), whole) == [], run
        assert not list(Path().glob("*.partial"))
        runs += 1
    print(f"{runs} runs equal the uninterrupted one, after {kills.total()} kills:")
    print(*(f"{count:5} {stage}" for stage, count in sorted(kills.items())), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*map(int, sys.argv[1:]))
