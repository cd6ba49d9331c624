"""Data larger than memory, from a cold cache, beside faiss and one raw read of the file.

    disk.py prepare FOLDER    writes 8M × 128 float32 (4.1 GB) as .npy, Zarr, HDF5 and shards
    disk.py run FOLDER        clusters each, with k = 64, 5 iterations and labels
    disk.py run FOLDER default    how often a default run reads the store, and where it ends
    disk.py run FOLDER balanced    how often a balanced one does

Start the runs under a memory limit that counts the page cache, such as
`systemd-run --scope -p MemoryMax=1G`.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from timing import header, line

ROWS, WIDTH, K, ITERATIONS, SHARDS = 8_000_000, 128, 64, 5, 16
INPUTS = ("rows.zarr", "rows.h5", "rows.npy", "shards")


def prepare(folder: Path) -> None:
    import streamkm

    (folder / "shards").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    means = 1.5 * rng.standard_normal((100, WIDTH), np.float32)
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (ROWS, WIDTH))
    for number, part in enumerate(np.split(rows, SHARDS)):
        part[:] = rng.standard_normal(part.shape, np.float32) + rng.choice(means, len(part))
        np.save(folder / f"shards/{number}.npy", part)
    np.save(folder / "start.npy", rows[np.sort(rng.choice(ROWS, K, replace=False))])
    rows.flush()
    for store in INPUTS[:2]:
        streamkm.convert(folder / "rows.npy", folder / store, force=True)
    evict(folder)


def evict(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def raw_read(folder: Path) -> dict:
    buffer = bytearray(8 << 20)
    with (folder / "rows.npy").open("rb", buffering=0) as file:
        start = time.perf_counter()
        while file.readinto(buffer):
            pass
    return {"pass": time.perf_counter() - start}


def with_faiss(folder: Path) -> dict:
    from peers import faiss

    faiss(np.load(folder / "rows.npy", mmap_mode="r"), np.load(folder / "start.npy"), ITERATIONS)
    return {}


def with_streamkm(folder: Path, name: str) -> dict:
    import streamkm
    from streamkm.runtime.progress import Progress

    marks = []

    class Marks(Progress):
        def iterated(self, *_: object) -> None:
            marks.append((time.perf_counter(), psutil.Process().io_counters().read_bytes))

    options = {"init": folder / "start.npy", "max_iter": ITERATIONS, "tol": 0, "force": True}
    run = streamkm.cluster(folder / name, K, folder / "run.h5", progress=Marks(), **options)
    seconds, size = np.median(np.diff(marks, axis=0), axis=0)
    digest = hashlib.sha256(run.centers.tobytes() + run.labels.tobytes()).hexdigest()[:8]
    return {"pass": seconds, "share": size / (ROWS * WIDTH * 4), "digest": digest}


def by_default(folder: Path) -> dict:
    import streamkm

    run = streamkm.cluster(folder / "rows.zarr", K, folder / "run.h5", force=True)
    share = psutil.Process().io_counters().read_bytes / (ROWS * WIDTH * 4)
    end = streamkm.cluster(folder / "rows.zarr", K, folder / "end.h5", init=run, tol=0, force=True)
    return {"share": share, "digest": f"{run.inertia / end.inertia - 1:.4%} above convergence"}


def balanced(folder: Path) -> dict:
    import streamkm

    run = streamkm.cluster(folder / "rows.zarr", K, folder / "run.h5", balanced=True, force=True)
    share = psutil.Process().io_counters().read_bytes / (ROWS * WIDTH * 4)
    return {"share": share, "digest": f"sizes {run.sizes.min()} to {run.sizes.max()}"}


def compare(folder: Path, names: list[str]) -> None:
    header("Run", "Whole process, s", "Steady pass, s", "Share read from disk", "Result")
    for name in names:
        evict(folder)
        start = time.perf_counter()
        found = json.loads(subprocess.check_output([sys.executable, __file__, name, folder]))
        figures = {"whole": time.perf_counter() - start, **found}
        cells = [f"{figures[n]:.2f}" if n in figures else "" for n in ("whole", "pass", "share")]
        line(name, *cells, found.get("digest", ""))


if __name__ == "__main__":
    step, where = sys.argv[1], Path(sys.argv[2])
    if step == "prepare":
        prepare(where)
    elif step == "run":
        compare(where, sys.argv[3:] or ["raw", *INPUTS, "faiss"])
    else:
        others = {"raw": raw_read, "faiss": with_faiss, "default": by_default, "balanced": balanced}
        peer = others.get(step)
        print(json.dumps(peer(where) if peer else with_streamkm(where, step)))
