import gc
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import script
from runs import blobs, differences
from sparse_data import documents

import streamkm
from streamkm.core.byte_sizes import GIB, MIB, format_size, parse_size
from streamkm.engines.sparse.sparse_engine import SparseAssigner
from streamkm.runtime import machine
from streamkm.storage.formats.text.text_table import TextTable

PEAK = """
import re, sys, streamkm
streamkm.cluster(sys.argv[1], 20, sys.argv[2], memory=sys.argv[3], init=sys.argv[4], max_iter=2)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("shape", "init"), [((2_400_000, 128), "auto"), ((20_000_000, 2), "auto")])
def test_resident_memory_stays_within_the_budget(tmp_path, shape, init):
    """The wide rows are four times the budget. The narrow ones' labels and bounds exceed it."""
    streamkm.cluster(blobs(100, 2), 2)  # The compiler has no budget.
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "float32", shape)
    rows.reshape(-1, 10_000, shape[1])[:] = blobs(10_000, shape[1])
    del rows
    peak = script(PEAK, tmp_path / "rows.npy", tmp_path / "run.zarr", "290M", init).stdout
    assert int(peak) * 1024 <= 290 * MIB
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.npy", "run.zarr"]
    (tmp_path / "rows.npy").unlink()


def one_long_id(path):
    ids = pa.array(["x" * 1000, *map(str, range(300_000))])
    pq.write_table(pa.table({"id": ids, "x": np.arange(len(ids)) / 7}), path)


def parquet_shards(path):
    path.mkdir()
    pq.write_table(
        pa.table(dict(zip(map(str, range(200)), blobs(200, 9), strict=True))), path / "0"
    )
    for number in range(1, 600):
        shutil.copy(path / "0", path / str(number))


def npy(rows, columns):
    def write(path):
        with path.open("wb") as file:
            np.save(file, np.random.default_rng(0).integers(256, size=(rows, columns), dtype="u1"))

    return write


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("write", "call"),
    [
        (one_long_id, "cluster('in', 4, 'out.h5', **quick)"),
        (parquet_shards, "cluster('in', 4, 'out.h5', **quick)"),
        (npy(12_000, 768), "cluster('in', [500, 700], 'out.h5', **quick)"),
        (npy(20_000_000, 1), "cluster('in', 4, 'out.h5', sample=15_000_000, **quick)"),
        (npy(4, 200_000), "convert('in', 'out.h5', memory=memory)"),
    ],
)
def test_what_grows_draws_on_the_budget(tmp_path, write, call):
    source = f"""
import re, streamkm
memory = "380M"
quick = dict(memory=memory, init="random", max_iter=1)
streamkm.{call}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    streamkm.cluster(blobs(100, 2), [2, 3], sample=50)  # The compiler has no budget.
    write(tmp_path / "in")
    assert int(script(source, cwd=tmp_path).stdout) * 1024 <= 380 * MIB


MANY_CENTERS = """
import re, numpy as np, streamkm
from streamkm.runtime.launcher import launched

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

rows = np.random.default_rng(0).integers(256, size=(3000, 4096), dtype="u1")
streamkm.cluster(rows[:200], 20, probes=1)
before = peak()
rows[:, :64] //= 4
streamkm.cluster(rows, 1024, probes=2, effort="low", tol=0, max_iter=2, threads=1)
if not launched().rank:
    print((peak() - before) / (1024 * 4096))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ranks", [1, 2])
def test_centers_take_40_bytes_a_value(ranks):
    streamkm.cluster(blobs(100, 2), 9, probes=1)  # The compiler has no budget.
    assert 16 < float(script(MANY_CENTERS, ranks=ranks).stdout) < 40


def test_a_start_that_would_not_fit_is_refused_at_once():
    rows = np.broadcast_to(np.uint8(1), (40_000_000, 2))
    with pytest.raises(streamkm.StreamkmError, match="this job needs memory="):
        streamkm.cluster(rows, 8000, memory="300M")


@pytest.mark.parametrize("init", ["auto", "orthogonal", "random"])
@pytest.mark.parametrize("io", ["mmap", "read"])
def test_spilling_changes_nothing(tmp_path, monkeypatch, init, io):
    np.save(tmp_path / "rows.npy", rows := blobs(150_000, 8, dtype="float32"))
    (scratch := tmp_path / "scratch").mkdir()
    options = {"init": init, "max_iter": 5, "weights": np.arange(len(rows)) % 5}
    folders, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: folders.append(dir) or make(dir=dir))
    tight = streamkm.cluster(
        tmp_path / "rows.npy", 9, memory="1M", scratch=scratch, io=io, **options
    )
    assert differences(tight, streamkm.cluster(rows, 9, threads=1, **options)) == []
    assert (set(folders), [*scratch.iterdir()]) == ({scratch}, [])


def test_text_beyond_the_budget_is_converted_first(tmp_path, monkeypatch):
    np.savetxt(tmp_path / "rows.txt", rows := blobs(20_000, 8))
    parsed, read = [], TextTable.read
    monkeypatch.setattr(TextTable, "read", lambda *a: parsed.append(a[2] - a[1]) or read(*a))
    run = streamkm.cluster(tmp_path / "rows.txt", 5, tmp_path / "run.h5", memory="1M")
    assert (differences(run, streamkm.cluster(rows, 5)), sum(parsed)) == ([], len(rows))


def test_very_wide_rows_are_standardized_in_bands(tmp_path):
    store = streamkm.convert(rows := blobs(6, 5000), tmp_path / "store.h5")
    run = streamkm.cluster(store, 2, normalize="standard", memory="20M")
    np.testing.assert_allclose(run.normalization.scale, rows.std(axis=0))
    assert differences(run, streamkm.cluster(rows, 2, normalize="standard")) == []


def test_a_budget_too_small_for_the_centers_is_refused_with_the_amount():
    rows, options = blobs(3000, 100), {"init": "random", "max_iter": 0}
    with pytest.raises(streamkm.StreamkmError, match="the budget is 5M") as refusal:
        streamkm.cluster(rows, 2000, memory="5M", **options)
    needed = re.search(r"memory='(\S+)'", str(refusal.value))[1]
    assert len(streamkm.cluster(rows, 2000, memory=needed, **options).centers) == 2000


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "9000",
                "job/memory.high": "3000",
                "job/memory.stat": "anon 400\nshmem 600",
            },
        ),
        ("0::/job/step", {"job/memory.max": "3000", "job/memory.stat": "anon 1000\nfile 1900"}),
        (
            "4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": "3000",
                "memory/job/memory.stat": "total_rss 1000",
            },
        ),
    ],
)
def test_the_default_budget_heeds_cgroups(tmp_path, monkeypatch, membership, files):
    for name, text in {"cgroup": membership, "job/step/memory.max": "max", **files}.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_memory_limits", machine._memory_limits.__wrapped__)
    assert machine.available_memory() == 2000


def test_the_default_budget_heeds_slurm(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "10")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert machine.available_memory() == 30 * MIB


def test_sizes():
    assert [*map(parse_size, ["512M", "1.5gb", "2 GiB", 77])] == [
        512 * MIB,
        3 * GIB // 2,
        2 * GIB,
        77,
    ]
    assert [*map(format_size, [77, GIB, GIB + 1])] == ["77B", "1G", "1.1G"]


def test_a_saved_pass_does_not_keep_its_centers_alive():
    gc.collect()
    gc.disable()
    try:
        streamkm.cluster(documents(500, 5000), 3, "run.h5")
        assigners = [one for one in gc.get_objects() if type(one) is SparseAssigner]
    finally:
        gc.enable()
    assert len(assigners) <= 1
