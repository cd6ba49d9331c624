"""Use streamkm in your own MPI script: here, each half of the ranks tries another k.

    mpiexec -n 4 python examples/own_communicator.py FOLDER

All ranks of a communicator make the same call with the same, whole input. Each reads only its own
part of the rows, and each gets the whole result.
"""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import streamkm

KS = (3, 6)

world, folder = MPI.COMM_WORLD, Path(sys.argv[1])
if world.rank == 0:
    random = np.random.default_rng(0)
    rows = random.choice(20 * np.eye(6), 12_000) + random.normal(size=(12_000, 6))
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "rows.npy", rows)
world.Barrier()

k = KS[world.rank % len(KS)]
team = world.Split(color=k)
# The teams know nothing of each other, so each is told its share of the node.
run = streamkm.cluster(
    folder / "rows.npy", k, folder / f"k{k}.zarr", comm=team, threads=1, memory="1G", force=True
)
streamkm.export(run, folder / f"k{k}.csv", comm=team, force=True)
team.Free()

losses = world.gather((k, run.inertia / run.count))
if world.rank == 0:
    for k, loss in sorted(set(losses)):
        print(f"k = {k}: mean squared distance {loss:.1f}")
