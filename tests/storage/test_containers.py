"""What both containers must do, compressed or not."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import h5py
import numpy as np
import pytest
import zarr
from processes import script
from stores import everything, opened, write_container

from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import SerialComm
from streamkm.storage.container.array_spec import ArraySpec, chunk_rows_for
from streamkm.storage.container.reader import is_container, open_container
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.files.paths import check_suffix

N = 1000
ARRAYS = {
    "rows": np.random.default_rng(0).random((N, 24)),
    "labels": np.arange(N, dtype="int32"),
    "ids": np.arange(N).astype("S3"),
}
CHUNK_ROWS = {"rows": 128, "labels": 300, "ids": 128}
SMALL = {"centers": np.eye(3, dtype=">f8"), "history": np.empty(0), "flags": np.array([True])}


@pytest.fixture(params=[".zarr", ".h5"])
def path(request, tmp_path):
    return tmp_path / f"out{request.param}"


@pytest.fixture(params=[False, True], ids=["plain", "compressed"])
def compress(request):
    return request.param


def start_writer(path, compress=False, inspect=None):
    specs = {
        name: ArraySpec(values.shape, values.dtype, CHUNK_ROWS[name], compress)
        for name, values in ARRAYS.items()
    }
    return ContainerWriter(path, specs, SerialComm(), inspect)


def put(writer, start, stop):
    for name, values in ARRAYS.items():
        reused = values[start:stop].copy()
        writer.put(name, start, reused)
        reused[:] = 0


def assert_complete(path):
    container = open_container(path)
    for name, values in ARRAYS.items():
        assert np.array_equal(container.read(name), values)
        assert container.read(name).dtype == values.dtype


def place_of_chunk(path, chunk):
    if path.is_dir():
        return path / f"rows/c.{chunk}.0", 0
    with h5py.File(path) as file:
        return path, file["rows"].id.get_chunk_info(chunk).byte_offset


def test_unaligned_rows_from_threads_read_back_everywhere(path, compress):
    writer = start_writer(path, compress)
    assert writer.pending() == [range(N)]
    edges = [0, 1, 128, 256, 300, 301, 777, 999, N]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: put(writer, *pair), reversed(list(pairwise(edges)))))
    writer.finish(SMALL, {"kind": "store"})

    assert_complete(path)
    container = open_container(path)
    assert container.names == [*ARRAYS, *SMALL]
    assert container.shape("rows") == (N, 24)
    assert container.read("labels", 299, 302).tolist() == [299, 300, 301]
    assert container.read("labels", N - 1, 2 * N).tolist() == [N - 1]
    plain = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    assert (plain.attrs["kind"], plain.attrs["format_version"]) == ("store", 1)
    assert plain["rows"].chunks == (128, 24)
    for name, values in {**ARRAYS, **SMALL}.items():
        assert np.array_equal(plain[name][:], values)
        assert np.array_equal(container.read(name), values)


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs HDF5's tools")
def test_h5dump_reads_the_file(tmp_path, compress):
    path = write_container(tmp_path / "a.h5", {"labels": np.arange(5)}, 2, compress)
    assert "0, 1, 2, 3, 4" in subprocess.check_output(["h5dump", path], text=True)


def test_compression_saves_room(path):
    write_container(path, {"rows": np.ones((N, 500))}, 128, compress=True)
    files = [path] if path.is_file() else path.rglob("*")
    assert sum(file.stat().st_size for file in files) < N * 500


def test_attributes_round_trip(path):
    attributes = {
        **{"kind": "run", "inertia": 0.1, "n_iter": 3, "converged": True, "none": None},
        **{"seed": 2**70, "json": "[1]", "empty": "", "odd": "é\0\udcff", "far": float("inf")},
        "nested": {"names": [f"column {at}" for at in range(20_000)], "none": None},
    }
    write_container(path, {"labels": np.arange(3)}, 3, **attributes, scalar=np.float32(2))
    found = open_container(path).attributes
    assert found == {**attributes, "scalar": 2.0, "format_version": 1}
    assert all(type(found[name]) is type(value) for name, value in attributes.items())


def test_only_unsaved_rows_are_pending(path, compress):
    writer = start_writer(path, compress)
    put(writer, 0, 400)
    put(writer, 600, N)
    writer.save()
    put(writer, 400, 600)

    writer = start_writer(path, compress)
    assert writer.pending() == [range(300, 640)]
    writer.put("labels", 0, np.zeros(300))  # Saved already.
    put(writer, 300, 640)
    writer.finish({}, {})
    assert_complete(path)


def test_each_row_is_inspected_once_even_if_it_was_saved_earlier(path, compress):
    writer = start_writer(path, compress)
    put(writer, 500, N)
    writer.save()

    seen = {name: [] for name in ARRAYS}
    writer = start_writer(path, compress, lambda name, at, x: seen[name].append((at, x.copy())))
    put(writer, 0, 600)
    writer.complete()
    writer.finish({}, {})
    for name, parts in seen.items():
        assert np.array_equal(np.concatenate([rows for _, rows in sorted(parts)]), ARRAYS[name])


def test_a_torn_journal_costs_only_its_last_batch(path):
    writer = start_writer(path)
    for start, stop in (0, 640), (640, N):
        put(writer, start, stop)
        writer.save()
    (journal,) = path.parent.rglob("*.journal")
    content = journal.read_bytes()
    for torn in content[:-1], content[:-12] + bytes(12):
        journal.write_bytes(torn)
        assert start_writer(path).pending() == [range(600, N)]


def test_a_ruined_finish_is_done_again(path, compress):
    writer = start_writer(path, compress)
    put(writer, 0, N)
    writer.finish({"stale": np.ones(3)}, {"stale": 1})
    with (path / "zarr.json" if path.is_dir() else path).open("r+b") as file:
        file.write(bytes(200))

    writer = start_writer(path, compress)
    assert writer.pending() == []
    writer.finish({}, {})
    assert_complete(path)
    assert open_container(path).attributes == {"format_version": 1}


def test_other_arrays_or_a_lost_container_start_afresh(path):
    write_container(path, {"rows": ARRAYS["rows"] + 1}, 128)
    writer = start_writer(path)
    assert writer.pending() == [range(N)]
    put(writer, 0, N)
    writer.finish({}, {})
    assert_complete(path.rename(path.with_stem("moved")))
    assert start_writer(path).pending() == [range(N)]


def test_a_gap_is_never_finished_or_read(path):
    writer = start_writer(path)
    put(writer, 0, 500)
    put(writer, 499, 500)  # As many rows as the chunk has, but not all of them.
    put(writer, 501, N)
    with pytest.raises(RuntimeError, match="never put"):
        writer.finish({}, {})
    for read in open_container, opened:
        with pytest.raises(StreamkmError, match="unfinished"):
            read(path)
    with pytest.raises(IndexError):
        writer.put("labels", N - 1, np.zeros(2))


def test_a_changed_byte_is_named(path, compress):
    write_container(path, ARRAYS, 128, compress)
    file, offset = place_of_chunk(path, 2)
    content = bytearray(file.read_bytes())
    content[offset + 9000] ^= 1
    file.write_bytes(content)
    assert np.array_equal(opened(path).read(0, 256), ARRAYS["rows"][:256])
    for read in opened(path).read, lambda *rows: open_container(path).read("rows", *rows):
        with pytest.raises(StreamkmError, match=str(file)):
            read(256, 257)


def test_a_short_or_missing_file_is_named(path, compress):
    table = opened(write_container(path, ARRAYS, 128, compress))
    file, offset = place_of_chunk(path, 2)
    for harm in lambda: os.truncate(file, offset + 100), file.unlink:
        harm()
        for read in lambda: table.read(300, 301), lambda: everything(opened(path)):
            with pytest.raises(StreamkmError, match=str(file)):
                read()


FULL_DISK = """
import resource, sys
from pathlib import Path
import numpy as np
from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import SerialComm
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.container.reader import open_container

path, rows = Path(sys.argv[1]), np.ones((9000, 8))
for limit in (100, 50_000, 700_000, resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        arrays = {"rows": ArraySpec(rows.shape, rows.dtype, 3000)}
        writer = ContainerWriter(path, arrays, SerialComm())
        writer.put("rows", 0, rows)
        writer.finish({"large": np.ones(100_000)}, {})
    except StreamkmError as error:
        print(error)
assert (open_container(path).read("rows") == 1).all()
"""


def test_a_refused_write_names_its_file_and_can_be_retried(path):
    done = script(FULL_DISK, path)
    assert [line.startswith(f"Cannot write {path}") for line in done.stdout.splitlines()] == [
        True
    ] * 3
    assert not done.stderr
    with pytest.raises(StreamkmError, match=r"Cannot create .*absent"):
        start_writer(path.parent / "absent" / path.name)


def test_a_newer_format_is_ours_but_refused(path):
    write_container(path, ARRAYS, 128)
    if path.is_dir():
        metadata = json.loads((path / "zarr.json").read_text())
        metadata["attributes"]["format_version"] = 2
        (path / "zarr.json").write_text(json.dumps(metadata))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["format_version"] = 2
    assert is_container(path)
    for read in open_container, opened:
        with pytest.raises(StreamkmError, match="format version 2"):
            read(path)


def test_what_others_wrote_is_not_ours(tmp_path):
    look_alike = {"kind": "store", "format_version": 1}
    zarr.create_group(tmp_path / "a.zarr", attributes=look_alike)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(look_alike)
    (tmp_path / "text.h5").write_text("1 2 3")
    (tmp_path / "broken.zarr").mkdir()
    (tmp_path / "broken.zarr/zarr.json").write_text("[")
    for path in (*tmp_path.iterdir(), tmp_path, tmp_path / "absent.h5"):
        assert not is_container(path)
        with pytest.raises(StreamkmError, match=path.name):
            open_container(path)


def test_suffixes_and_chunk_sizes(tmp_path):
    check_suffix(tmp_path / "a.hdf5")
    with pytest.raises(StreamkmError, match=r"a\.npy.*\.zarr"):
        check_suffix(tmp_path / "a.npy")
    assert chunk_rows_for(10, 8) == 10
    assert chunk_rows_for(8_000_000, 512) * 512 == 4 * MIB
    assert chunk_rows_for(10**10, 512) * 512 == 32 * MIB
    assert chunk_rows_for(10, 8_000_000) == 1
