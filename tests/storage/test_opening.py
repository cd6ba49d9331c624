"""What is particular to each kind of input, and the refusals."""

import base64
import mmap
import os
import shutil
import struct
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
import zarr
from stores import everything, ids_in, opened, refused, write_container

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime
from streamkm.storage.files import byte_ranges
from streamkm.storage.open_input import input_paths, open_input
from streamkm.storage.table import DataStatistics

ROWS = np.arange(60.0).reshape(20, 3)
on_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


def write_group(name, arrays, attributes=None):
    """The same tree in either format, with the attributes on every array."""
    group = zarr.open_group(name, mode="w") if name.endswith(".zarr") else h5py.File(name, "w")
    for key, values in arrays.items():
        create = getattr(group, "create_array", None) or group.create_dataset
        create(key, data=values).attrs.update(attributes or {})
    getattr(group, "close", lambda: None)()
    return name


def test_an_array_is_viewed_and_never_changed():
    values = ROWS.copy()
    table = opened(values)
    assert table.resident
    assert np.shares_memory(table.read(2, 5), values)
    assert not table.read(0, 20).flags.writeable
    assert values.flags.writeable
    values[-1, -1] += 1
    assert opened(values).identity() != opened(ROWS).identity()


def test_a_memmap_is_not_resident_and_names_its_file():
    np.save("a.npy", ROWS)
    mapped = np.load("a.npy", mmap_mode="r")
    assert not opened(np.asarray(mapped)[1:]).resident
    assert input_paths(mapped) == [Path("a.npy").absolute()]
    assert input_paths(["a.npy", "-", Path("b")]) == [Path("a.npy"), Path("b")]
    assert input_paths(ROWS) == input_paths(ROWS.tolist()) == []


def test_one_dimension_is_one_column():
    np.save("w.npy", np.arange(5))
    for data in (range(5), "w.npy", write_group("w.zarr", {"w": np.arange(5)})):
        assert everything(opened(data)).tolist() == [[0], [1], [2], [3], [4]]


def test_masked_cells_are_missing():
    table = opened(np.ma.masked_equal([[1, 2], [3, 4]], 3))
    np.testing.assert_array_equal(everything(table), [[1, 2], [np.nan, 4]])


def test_a_frame_gives_numeric_columns_and_ids():
    frame = pd.DataFrame({"town": ["Malmö", "Ås"], "x": [1, 2], "y": pd.array([3, None], "Int64")})
    table = opened(frame)
    np.testing.assert_array_equal(everything(table), [[1, 3], [2, np.nan]])
    assert table.column_names == ("x", "y")
    assert ids_in(table, 0, 2).tolist() == ["Malmö".encode(), "Ås".encode()]
    assert ids_in(opened(frame.set_axis([7, 5])), 0, 2).tolist() == [b"7", b"5"]
    assert opened(frame, id_column="x").column_names == ("y",)
    assert not opened(frame[["x"]]).id_width
    refused(frame, "'town' of the data frame is text, not numbers", columns="town,x")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "nothing in the array"),
        (np.empty((4, 0)), "4 rows of 0 columns"),
        ([[1, 2], [3]], "one width"),
        (np.ones((2, 2, 2)), r"0 \(2\), 1 \(2\), 2 \(2\).*`features`"),
        (np.ones((2, 2), complex), "complex128"),
        (np.zeros((1, 1_000_001), "u1"), "1,000,001 columns"),
        (scipy.sparse.eye(3, dtype=complex), "complex128"),
        ("absent.npy", "absent.npy does not exist"),
        (".", "no rows in"),
    ],
)
def test_unusable_data_is_refused(data, message):
    refused(data, message)


def test_a_pickle_is_never_loaded():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    np.save("a.npy", np.array([Trap()]))
    refused("a.npy", "holds object values")
    assert not Path("sprung").exists()


def test_flat_files_of_the_wrong_length_are_refused():
    np.save("a.npy", ROWS)
    content = Path("a.npy").read_bytes()
    for wrong, message in [
        (content[:-1], "a.npy is cut short"),
        (content * 2, "accounts for only"),
        (content[:20], "Cannot read a.npy"),
        (b"", "no rows in a.npy"),
    ]:
        Path("a.npy").write_bytes(wrong)
        refused("a.npy", message)
    np.array([2, 0, 0, 1, 0, 0], "<i4").tofile("a.fvecs")
    refused("a.fvecs", "Row 1 of a.fvecs has 1 columns")
    refused("a.fvecs", "4 bytes are left over", raw_type="float32", raw_width=5)
    refused("a.fvecs", "both `raw_type` and `raw_width`", raw_width=5)
    refused("a.fvecs", "not 'real'", raw_type="real", raw_width=2)


def test_the_first_bytes_settle_the_format():
    np.save("a.npy", ROWS)
    for name in ("a.npy", write_group("a.h5", {"x": ROWS})):
        assert np.array_equal(everything(opened(Path(name).replace("part-0"))), ROWS)


def test_a_file_that_shrinks_is_an_error_and_no_bus_fault():
    np.save("a.npy", np.ones((100_000, 4)))
    table = opened("a.npy", io="mmap")
    os.truncate("a.npy", 4096)
    with pytest.raises(StreamkmError, match=r"a\.npy is cut short"):
        everything(table)


@on_linux
@pytest.mark.parametrize(
    ("io", "system", "mapped"),
    [
        ("auto", "ext4", True),
        ("auto", "nfs4", False),
        ("mmap", "lustre", True),
        ("read", "", False),
    ],
)
def test_a_view_owns_its_mapping(io, system, mapped, monkeypatch):
    monkeypatch.setattr(byte_ranges, "_mounts", lambda: {Path("/"): "xfs", Path.cwd(): system})
    np.save("a.npy", np.ones((100_000, 4)))

    def is_mapped():
        return str(Path("a.npy").absolute()) in Path("/proc/self/maps").read_text()

    view = everything(opened("a.npy", io=io))[5:]
    assert is_mapped() == mapped
    del view
    assert not is_mapped()


@on_linux
def test_take_from_a_plain_file_reads_only_its_rows():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    rows = np.arange(400_000.0).reshape(-1, 4)
    np.save("rows.npy", rows)
    table = opened("rows.npy", io="read")
    indices, before = np.arange(0, len(rows), 10_000), bytes_read()
    assert np.array_equal(table.take(indices), rows[indices])
    assert bytes_read() - before < mmap.PAGESIZE


def test_rows_past_two_to_the_31():
    n = 2**31 + 5
    with Path("a.dat").open("wb") as file:
        file.seek(2 * n - 2)
        file.write(b"\7\11")
    table = opened("a.dat", raw_type="uint8", raw_width=2)
    assert table.shape == (n, 2)
    assert table.read(n - 100_000, n)[-1].tolist() == [7, 9]
    assert table.take(np.array([0, n - 1])).tolist() == [[0, 0], [7, 9]]


@pytest.mark.parametrize("name", ["a.zarr", "a.h5ad"])
def test_choosing_among_arrays(name):
    sparse = {f"X/{part}": np.arange(3) for part in ("data", "indices", "indptr")}
    refused(write_group(name, sparse), "X in .* does not state its shape")
    one = {**sparse, "obs/age": np.arange(20), "obsm/X_pca": ROWS}
    refused(write_group(name, one), r"`dataset`: X \(sparse\), obsm/X_pca \(20 × 3\)")
    one = {"age": np.arange(20), "obsm/X_pca": ROWS}
    assert opened(write_group(name, one)).facts["dataset"] == "obsm/X_pca"
    write_group(name, {**one, "cube": np.ones((2, 3, 4))})
    refused(name, r"`dataset`: cube \(2 × 3 × 4\), obsm/X_pca \(20 × 3\)")
    refused(name, "no array 'umap'.*X_pca", dataset="umap")
    refused(name, "`features`", dataset="cube")
    assert np.array_equal(everything(opened(name, dataset="/obsm/X_pca")), ROWS)


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_declared_packing_is_undone(name):
    packing = {"_FillValue": -999, "missing_value": [7, 8], "scale_factor": 0.5, "add_offset": 10}
    write_group(name, {"t": np.array([[2, -999], [8, 0]], "i2")}, packing)
    np.testing.assert_array_equal(everything(opened(name)), [[11, np.nan], [np.nan, 10]])
    write_group(name, {"t": np.array([[1e20, 3]], "f4")}, {"missing_value": 1e20})
    np.testing.assert_array_equal(everything(opened(name)), [[np.nan, 3]])


def test_zarr_fill_values_are_data_unless_xarray_wrote_them():
    def sparse_ones(name, **layout):
        array = zarr.create_array(name, shape=(2, 70_000), chunks=(1, 70_000), dtype="f4", **layout)
        array[0] = 1
        return everything(opened(name))[:, 0]

    assert sparse_ones("a.zarr", fill_value=-9, compressors=None).tolist() == [1, -9]
    assert sparse_ones("b.zarr", fill_value=-9).tolist() == [1, -9]
    dimensions = {"_ARRAY_DIMENSIONS": ["sample", "x"]}
    assert np.isnan(sparse_ones("c.zarr", fill_value=-9, zarr_format=2, attributes=dimensions)[1])
    packed = {"_FillValue": base64.b64encode(struct.pack("<d", -9)).decode()}
    assert np.isnan(sparse_ones("d.zarr", fill_value=-9, attributes=packed)[1])


def test_a_short_blosc_chunk_is_named():
    zarr.create_array("a.zarr", data=ROWS, compressors=zarr.codecs.BloscCodec())
    os.truncate("a.zarr/c/0/0", 30)
    refused("a.zarr", "c/0/0: the chunk is cut short")


@pytest.mark.parametrize("driver", [None, "core"])
def test_a_dataset_that_is_still_being_written(driver):
    with h5py.File("a.h5", "w", driver=driver) as file:
        dataset = file.create_dataset("x", (2, 70_000), "f4", chunks=(1, 70_000), fillvalue=-9)
        dataset[0] = 1
        assert everything(opened(dataset))[:, 0].tolist() == [1, -9]
        identity = opened(dataset).identity()
        dataset[1, 0] = 2
        assert everything(opened(dataset))[:, 0].tolist() == [1, 2]
        assert opened(dataset).identity() != identity
    refused(dataset, "closed")


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.zarr"])
def test_identity_follows_a_foreign_file(name):
    np.save(name, ROWS) if name == "a.npy" else write_group(name, {"x": ROWS})
    before = opened(name).identity()
    os.utime("a.zarr/x/c/0/0" if name == "a.zarr" else name, (0, 4e9))
    assert opened(name).identity() != before


def test_a_folder_of_shards():
    Path("in/day=2").mkdir(parents=True)
    np.save("in/10.npy", ROWS[5:15].astype("f2"))
    np.save("in/2.npy", ROWS[:5].astype("i1"))
    np.save("in/3.npy", [])
    np.save("in/day=2/0.npy", ROWS[15:].astype("f4"))
    Path("in/4.npy").touch()
    for marker in ("_SUCCESS", ".2.npy.crc", "README.md", "info.json"):
        Path("in", marker).write_text("no rows")
    table = opened("in")
    assert np.array_equal(everything(table), ROWS)
    assert table.dtype == "float32"
    assert table.facts["shards"] == "3 (2.npy, 10.npy, day=2/0.npy)"
    assert list(table.segment_starts) == [0, 5, 15]
    assert np.array_equal(opened(["in/10.npy", "in/2.npy"]).read(0, 1), ROWS[5:6])
    before = table.identity()
    Path("in/10.npy").rename("in/11.npy")
    assert opened("in").identity() != before
    np.save("in/7.npy", np.ones((2, 4)))
    refused("in", "7.npy has 4 columns, but in/2.npy has 3")


def test_many_shards_keep_few_files_open():
    for number, row in enumerate(ROWS):
        with h5py.File(f"{number}.h5", "w") as file:
            file.create_dataset("x", data=[row], compression="lzf")
    before = psutil.Process().num_fds()
    table = opened(".")
    assert np.array_equal(everything(table), ROWS)
    assert psutil.Process().num_fds() < before + 10


def test_shards_may_mix_text_and_binary():
    frame = pd.DataFrame(ROWS, columns=["x", "y", "z"])
    frame[:5].to_csv("1.csv", index=False)
    Path("2.csv").touch()
    frame[5:9].to_csv("3.csv", index=False)
    np.save("4.npy", ROWS[9:])
    with start_runtime(Resources()) as runtime:
        table = open_input(".", ReadOptions(), runtime, None)
        assert np.array_equal(everything(table), ROWS)
    assert table.is_slow
    assert table.column_names == ["x", "y", "z"]


def test_shards_join_their_ids_and_agree_on_names():
    def shard(name, ids, columns):
        arrays = {"rows": ROWS[:2], "ids": np.array(ids, "S")}
        return write_container(Path(name), arrays, 2, column_names=list(columns))

    both = [shard("a.zarr", ["a", "b"], "xyz"), shard("b.h5", ["long", "d"], "xyz")]
    assert ids_in(opened(both), 1, 3).tolist() == [b"b", b"long"]
    both[1] = shard("c.h5", ["c", "d"], "xzy")
    assert np.array_equal(everything(opened(both)), [*ROWS[:2], *ROWS[:2, [0, 2, 1]]])
    both[1] = shard("d.h5", ["c", "d"], "wzy")
    refused(both, "one of a.zarr and d.h5 has numbers in 'w', 'x'")
    assert opened(both, columns="y,z").column_names == ["y", "z"]


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_a_store_brings_its_survey_ids_and_names(suffix):
    survey = DataStatistics(1.0, 59.0, (0.1, 0.2, 0.3), None, 0, None)
    ids = np.arange(20).astype("S2")
    described = {"survey": asdict(survey), "column_names": ["a", "b", "c"]}
    path = write_container(Path(f"s{suffix}"), {"rows": ROWS, "ids": ids}, 8, **described)
    table, narrowed = opened(path), opened(path, columns="c,a")
    assert (table.statistics, table.column_names, table.id_width) == (survey, ["a", "b", "c"], 2)
    assert np.array_equal(ids_in(table, 7, 17), ids[7:17])
    assert (narrowed.statistics, narrowed.column_names) == (None, ["c", "a"])
    (shutil.copytree if path.is_dir() else shutil.copy)(path, f"copy{suffix}")
    assert opened(f"copy{suffix}").identity() == table.identity()
    other = write_container(Path(f"other{suffix}"), {"rows": ROWS + 1}, 8)
    assert opened(other).identity() != table.identity()


def test_an_array_inside_a_store_is_checked_too():
    write_container(Path("s.zarr"), {"rows": ROWS}, 8)
    Path("s.zarr/rows/c.1.0").unlink()
    refused("s.zarr/rows", r"c\.1\.0")
    refused(zarr.open_array("s.zarr/rows"), r"c\.1\.0")


def test_a_run_is_not_rows():
    write_container(Path("r.h5"), {"labels": np.arange(9)}, 9, small={"centers": ROWS}, kind="run")
    refused("r.h5", "is a run")
    assert np.array_equal(everything(opened("r.h5", dataset="centers")), ROWS)


def test_unfinished_output_is_refused():
    Path("s.zarr.partial").mkdir()
    np.save("s.zarr.partial/a.npy", ROWS)
    for path in ("s.zarr", "s.zarr.partial", "s.zarr.partial/a.npy", "."):
        refused(path, "s.zarr is unfinished")
    complete = write_container(Path("s.zarr.partial/converted.zarr"), {"rows": ROWS}, 8)
    assert np.array_equal(everything(opened(complete)), ROWS)
