"""Stop an HDF5 run on two ranks, resume it on three, and get the bytes of an unbroken run.

    python examples/interrupt_and_resume.py FOLDER

This needs `mpiexec` and `streamkm` on the PATH. A batch system can do the same at a job's time
limit: with Slurm, pass --signal=USR1@60.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

import streamkm

K, ITERATIONS = 100, 100

folder = Path(sys.argv[1])
store, output = folder / "rows.h5", folder / "run.h5"
# Rows without clusters in them keep k-means busy for many iterations.
streamkm.convert(np.random.default_rng(0).random((100_000, 16), "float32"), store)


def start(ranks):
    settings = f"-k {K} --init random --tol 0 --max-iter {ITERATIONS} --checkpoint-every 0".split()
    words = ["mpiexec", "-n", str(ranks), "streamkm", "cluster", store, "-o", output, *settings]
    return subprocess.Popen([*words, "--json", "--quiet"], stdout=subprocess.PIPE, text=True)


def iterations_saved():
    try:
        return streamkm.info(output).get("iteration") or 0
    except streamkm.StreamkmError:  # The job has not created anything yet.
        return 0


with start(ranks=2) as job:
    while job.poll() is None and iterations_saved() < 2:
        time.sleep(0.01)
    job.send_signal(signal.SIGUSR1)  # Launchers pass this one on, and leave time for a checkpoint.
    job.communicate()
print("After the signal, the run is:", streamkm.info(output)["kind"])

with start(ranks=3) as job:
    figures = json.loads(job.communicate()[0])
print(f"Resumed from iteration {figures['resumed_from']}, and ended at {figures['n_iter']}.")

unbroken = streamkm.cluster(store, K, init="random", tol=0, max_iter=ITERATIONS)
with h5py.File(output) as run:
    names = ("labels", "distances", "centers")
    same = all(run[name][:].tobytes() == getattr(unbroken, name).tobytes() for name in names)
print("The same bytes as an unbroken run:", same)
