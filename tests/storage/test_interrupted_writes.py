"""Writing on real ranks, and going on after a real kill -9."""

import numpy as np
import pytest
from processes import script

from streamkm.storage.container.reader import open_container

N = 1000
NAMES = ["plain.zarr", "plain.h5", "compressed.zarr", "compressed.h5"]

WRITE = f"""
import os, signal, sys
from pathlib import Path
import numpy as np
from streamkm.runtime.launcher import connect
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.container.reader import open_container

ROWS = np.arange({N} * 3.0).reshape(-1, 3)

INSPECTED = []

def count(name, start, values):
    INSPECTED.append(len(values))

def begin(path, comm):
    wide = ArraySpec(ROWS.shape, "f8", 90, compress=path.stem == "compressed")
    writer = ContainerWriter(path, dict(rows=wide, few=ArraySpec(({N},), "i4", 400)), comm, count)
    for rows in writer.pending():
        share = comm.share(len(rows))
        own = np.array(rows[share.start : share.stop])
        for block in filter(len, np.array_split(own, 3)):
            writer.put("rows", block[0], ROWS[block])
            writer.put("few", block[0], block)
            writer.save()
    return writer

def finish(writer):
    writer.finish({{"centers": ROWS[:2]}}, {{"kind": "run"}})

comm = connect()
"""

ON_RANKS = """
with comm.sharing_errors():
    writers = [begin(Path(name), comm) for name in sys.argv[2:]]
    comm.allgather(None)
    if sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    for writer in writers:
        finish(writer)
        if comm.rank == 0:
            print(sum(map(len, writer.pending())))
    assert sum(comm.allgather(sum(INSPECTED))) == 2 * len(ROWS) * len(writers)
"""

AT_EVERY_STEP = """
import h5py, numcodecs, shutil, streamkm.storage.container.hdf5_writer
from streamkm.core.errors import StreamkmError

CHANGES = {"fsync", "pwrite", "replace", "mkdir", "ftruncate", "write", "close"}
os.fsync = lambda descriptor: os.close(os.dup(descriptor))  # A kill spares the system's cache.

def dies_at(step, path):
    if not (child := os.fork()):
        steps = iter(range(step, -1, -1))
        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in CHANGES and not next(steps):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(watch)
        finish(begin(path, comm))
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL)
    return status

def check(path):
    container = open_container(path)
    assert np.array_equal(container.read("rows"), ROWS)
    assert np.array_equal(container.read("few"), range(len(ROWS)))
    assert np.array_equal(container.read("centers"), ROWS[:2])

path, step = Path(sys.argv[1]), 0
while dies_at(step, path):
    try:
        check(path)
    except StreamkmError as error:
        assert "damaged" not in str(error)
    writer = begin(path, comm)
    print(sum(map(len, writer.pending())))
    finish(writer)
    check(path)
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    step += 3
"""


def assert_complete(path):
    container = open_container(path)
    assert np.array_equal(container.read("rows"), np.arange(N * 3.0).reshape(-1, 3))
    assert np.array_equal(container.read("few"), range(N))


def test_ranks_share_chunks(tmp_path):
    script(WRITE + ON_RANKS, "live", *NAMES, ranks=4, cwd=tmp_path)
    for name in NAMES:
        assert_complete(tmp_path / name)


def test_a_killed_job_goes_on_with_other_ranks(tmp_path):
    script(WRITE + ON_RANKS, "die", *NAMES, ranks=2, cwd=tmp_path, ok=False)
    done = script(WRITE + ON_RANKS, "live", *NAMES, ranks=3, cwd=tmp_path)
    assert done.stdout.split() == ["400"] * len(NAMES)  # The chunk that lay across both ranks.
    for name in NAMES:
        assert_complete(tmp_path / name)


@pytest.mark.parametrize("name", ["plain.zarr", "plain.h5", "compressed.h5"])
def test_a_kill_at_any_step_keeps_what_was_saved(tmp_path, name):
    redone = [int(rows) for rows in script(WRITE + AT_EVERY_STEP, tmp_path / name).stdout.split()]
    assert redone == sorted(redone, reverse=True)
    assert {*redone} > {N, 0}
