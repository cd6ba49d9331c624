"""The share of a default run on `tokens` that more ranks cannot shorten: serial_share.py

Both shares are of the time that one rank with one thread takes, from a file to a saved run.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

from timing import header, line
from workloads import CACHE, load

import streamkm
from streamkm.output.checkpoints import Checkpoints
from streamkm.runtime.comm import Comm


class Stopwatch:
    seconds = 0.0

    def around(self, owner: type, name: str) -> None:
        method: Callable = getattr(owner, name)

        def timed(*given: object, **named: object) -> object:
            start = time.perf_counter()
            result = method(*given, **named)
            self.seconds += time.perf_counter() - start
            return result

        mock.patch.object(owner, name, timed).start()


def repeated() -> None:
    """On two ranks, of which the second has no rows: its time, less what it waits."""
    from streamkm.runtime.mpi import MPI, MpiComm

    rows, k = load("tokens")
    own, waiting = rows[:0] if MPI.COMM_WORLD.rank else rows, Stopwatch()
    waiting.around(MpiComm, "_share_errors")
    for _ in range(2):
        waiting.seconds = 0
        run = streamkm.cluster(own, k, local=True, threads=1)
    if MPI.COMM_WORLD.rank:
        print(run.timings["total"] - waiting.seconds)


def main() -> None:
    k, first_only = load("tokens")[1], Stopwatch()
    first_only.around(Comm, "on_root")
    first_only.around(Checkpoints, "save")
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            first_only.seconds = 0
            run = streamkm.cluster(CACHE / "tokens.npy", k, f"{folder}/run.h5", threads=1)
    each = subprocess.check_output(["mpiexec", "-n", "2", sys.executable, __file__, "repeated"])
    whole = run.timings["total"]
    header("Whole run, s", "Only the first rank does", "Every rank repeats")
    line(f"{whole:.2f}", f"{first_only.seconds / whole:.1%}", f"{float(each) / whole:.1%}")


if __name__ == "__main__":
    repeated() if sys.argv[1:] else main()
