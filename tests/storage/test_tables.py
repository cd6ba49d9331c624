"""What every format must do as a Table."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import dask.array
import dask.dataframe
import deltalake
import h5py
import numpy as np
import pandas as pd
import polars
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
import zarr
from ml_dtypes import bfloat16
from numcodecs import Blosc, Delta
from pyarrow.feather import write_feather
from runs import differences
from safetensors.numpy import save_file
from stores import everything, opened, write_container, write_geotiff
from zarr.codecs import BytesCodec, GzipCodec, TransposeCodec

import streamkm
from streamkm.core.arrays import ROW_TYPES

N, D, CHUNK = 5000, 40, 2048  # Chunks large enough to be mapped, and the last one short.
ROWS = np.random.default_rng(0).integers(0, 128, (N, D)).astype("float32")


def npy(dtype, order="C"):
    def write(folder):
        np.save(folder / "rows.npy", ROWS.astype(dtype, order=order))
        return folder / "rows.npy"

    return write


def vecs(suffix, dtype):
    def write(folder):
        records = np.empty(N, [("length", "<i4"), ("row", dtype, D)])
        records["length"], records["row"] = D, ROWS
        records.tofile(folder / f"rows{suffix}")
        return folder / f"rows{suffix}"

    return write


def counted(suffix, dtype):
    def write(folder):
        path = folder / f"rows{suffix}"
        path.write_bytes(np.array([N, D], "<i4").tobytes() + ROWS.astype(dtype).tobytes())
        return path

    return write


def raw(folder):
    ROWS.astype(">f8").tofile(folder / "rows.dat")
    return folder / "rows.dat"


def in_zarr(dtype="<f4", **layout):
    def write(folder):
        zarr.create_array(folder / "rows.zarr", shape=(N, D), dtype=dtype, **layout)[:] = ROWS
        return folder / "rows.zarr"

    return write


def in_hdf5(dtype="<f4", userblock=None, **layout):
    def write(folder):
        with h5py.File(folder / "rows.h5", "w", userblock_size=userblock) as file:
            file.create_dataset("deep/rows", data=ROWS.astype(dtype), **layout)
        return folder / "rows.h5"

    return write


def store(suffix, compress):
    return lambda folder: write_container(folder / f"s{suffix}", {"rows": ROWS}, CHUNK, compress)


def shards(folder):
    for number, (start, stop) in zip((2, 10, 11), pairwise([0, 1, 3000, N]), strict=True):
        np.save(folder / f"{number}.npy", ROWS[start:stop])
    return folder


def mixed_shards(folder):
    np.save(folder / "a.npy", ROWS[:3000].astype("uint8"))
    return [folder / "a.npy", write_container(folder / "b.h5", {"rows": ROWS[3000:]}, 900, True)]


NAMES = [f"x{at}" for at in range(D)]
COLUMNS = pa.table(list(ROWS.T), NAMES)
VECTORS = pa.table({"id": [f"r{at}" for at in range(N)], "vector": list(ROWS)})
CUBE = ROWS.T.reshape(D, 50, 100)
SCENE = xarray.DataArray(CUBE, dims=("band", "y", "x"), name="scene")


def saved(name, save):
    def write(folder):
        save(folder / name)
        return folder / name

    return write


def ipc(new, table, rows, **options):
    def save(path):
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, rows)

    return saved("rows.arrow", save)


def band_files(folder):
    for band in range(D):
        write_geotiff(folder / f"B{band}.tif", CUBE[band : band + 1])
    return folder


def reordered_shards(folder):
    pq.write_table(COLUMNS[:3000], folder / "0.parquet")
    COLUMNS[3000:].select(NAMES[::-1]).to_pandas().to_csv(folder / "1.csv", index=False)
    return folder


READING = {
    "raw": {"raw_type": ">f8", "raw_width": D},
    "npy bands first": {"features": 0},
    "npy bands between": {"features": "1"},
    "npy images": {"features": (1, 2)},
    "npy cube by columns": {"features": -1},
    "netCDF variables": {"dataset": ",".join(NAMES)},
}
FORMATS = {
    "text": saved("rows.txt", lambda path: np.savetxt(path, ROWS)),
    "csv": saved("rows.csv", lambda path: COLUMNS.to_pandas().to_csv(path)),
    "csv vectors": saved("rows.csv", pd.DataFrame({"n": 1, "v": map(str, ROWS.tolist())}).to_csv),
    "json lines": saved("rows.jsonl", polars.from_arrow(VECTORS).write_ndjson),
    "parquet": saved("rows.parquet", lambda path: pq.write_table(COLUMNS, path, CHUNK)),
    "parquet vectors": saved("rows.parquet", polars.from_arrow(VECTORS).write_parquet),
    "arrow file": ipc(pa.ipc.new_file, COLUMNS, 700),
    "arrow stream": ipc(pa.ipc.new_stream, VECTORS, 1000),
    "arrow stream compressed": ipc(pa.ipc.new_stream, VECTORS, CHUNK, compression="zstd"),
    "feather": saved("rows.feather", lambda path: write_feather(VECTORS, path, chunksize=CHUNK)),
    "polars file": saved("rows.ipc", polars.from_arrow(VECTORS).write_ipc),
    "delta": saved("table", lambda path: deltalake.write_deltalake(path, VECTORS)),
    "arrow table": lambda _: pa.concat_tables([VECTORS[:9], VECTORS[9:]]),
    "polars": lambda _: polars.from_arrow(COLUMNS),
    "polars lazy": lambda _: polars.from_arrow(VECTORS).lazy(),
    "frame of vectors": lambda _: VECTORS.to_pandas(),
    "series of vectors": lambda _: VECTORS.to_pandas()["vector"],
    "dask frame": lambda _: dask.dataframe.from_pandas(COLUMNS.to_pandas(), 3),
    "dask array": lambda _: dask.array.from_array(ROWS, (CHUNK, 16)),
    "list of arrays": lambda _: np.split(ROWS, [1, 3000]),
    "bfloat16": lambda _: ROWS.astype(bfloat16),
    "npz": saved("rows.npz", lambda path: np.savez(path, ids=np.arange(N), rows=ROWS)),
    "npz compressed": saved("rows.npz", lambda path: np.savez_compressed(path, ROWS.copy("F"))),
    "safetensors": saved("rows.safetensors", partial(save_file, {"e": ROWS.astype(bfloat16)})),
    "npy bands first": saved("rows.npy", lambda path: np.save(path, CUBE.copy())),
    "npy bands between": saved("rows.npy", lambda path: np.save(path, CUBE.swapaxes(0, 1).copy())),
    "npy images": saved("rows.npy", lambda path: np.save(path, ROWS.reshape(N, 5, 8))),
    "npy cube by columns": saved(
        "rows.npy", lambda path: np.save(path, ROWS.reshape(50, 100, D).copy("F"))
    ),
    "netCDF": saved("scene.nc", SCENE.to_netcdf),
    "netCDF tiles": saved(
        "scene.nc",
        partial(SCENE.to_netcdf, encoding={"scene": {"zlib": True, "chunksizes": (7, 32, 64)}}),
    ),
    "netCDF variables": saved(
        "scene.nc", SCENE.assign_coords(band=NAMES).to_dataset("band").to_netcdf
    ),
    "zarr cube": saved(
        "scene.zarr", partial(SCENE.chunk(band=16, y=9).to_zarr, consolidated=False)
    ),
    "xarray": lambda _: SCENE.transpose("y", "band", "x"),
    "xarray on dask": lambda _: SCENE.chunk(y=20),
    "xarray variables": lambda _: SCENE.assign_coords(band=NAMES).to_dataset("band"),
    "geotiff": saved("scene.tif", lambda path: write_geotiff(path, CUBE.astype("u2"))),
    "geotiff tiles": saved(
        "scene.tif",
        lambda path: write_geotiff(
            path, CUBE, tiled=True, blockxsize=32, blockysize=16, compress="lzw"
        ),
    ),
    "geotiff bands": band_files,
    "hdf5 unlimited": in_hdf5(chunks=(CHUNK, 64), maxshape=(None, None)),
    "hdf5 unlimited gzip": in_hdf5(chunks=(CHUNK, 64), maxshape=(N, None), compression=1),
    "reordered shards": reordered_shards,
    "array": lambda _: ROWS,
    "array by columns": lambda _: np.asfortranarray(ROWS, "int64"),
    "memmap": lambda folder: np.load(npy("f4")(folder), mmap_mode="r"),
    "list": lambda _: ROWS.tolist(),
    "frame": lambda _: pd.DataFrame(ROWS),
    "npy": npy("<f4"),
    "npy float16": npy("<f2"),
    "npy big-endian": npy(">i2"),
    "npy by columns": npy("<f8", "F"),
    "fvecs": vecs(".fvecs", "<f4"),
    "bvecs": vecs(".bvecs", "u1"),
    "fbin": counted(".fbin", "<f4"),
    "u8bin": counted(".u8bin", "u1"),
    "raw": raw,
    "zarr plain": in_zarr(chunks=(CHUNK, D), compressors=None),
    "zarr small chunks": in_zarr(chunks=(300, D), compressors=None),
    "zarr big-endian": in_zarr(
        chunks=(CHUNK, D), compressors=None, serializer=BytesCodec(endian="big")
    ),
    "zarr zstd tiles": in_zarr(chunks=(CHUNK, 16)),
    "zarr gzip": in_zarr(chunks=(CHUNK, D), compressors=GzipCodec(level=1)),
    "zarr wider chunks": in_zarr(chunks=(CHUNK, 64), compressors=None),
    "zarr transposed": in_zarr(
        chunks=(CHUNK, D), compressors=None, filters=TransposeCodec(order=(1, 0))
    ),
    "zarr sharded": in_zarr(chunks=(1024, D), shards=(2048, D)),
    "zarr 2 plain": in_zarr(">f4", zarr_format=2, chunks=(CHUNK, D), compressors=None),
    "zarr 2 blosc": in_zarr(zarr_format=2, chunks=(CHUNK, 32), compressors=Blosc()),
    "zarr 2 by columns": in_zarr(zarr_format=2, chunks=(CHUNK, D), compressors=None, order="F"),
    "zarr 2 filtered": in_zarr("<i4", zarr_format=2, chunks=(CHUNK, D), filters=Delta("<i4")),
    "zarr object": lambda folder: zarr.open_array(in_zarr(chunks=(CHUNK, D))(folder)),
    "zarr in memory": lambda _: zarr.create_array({}, data=ROWS, chunks=(CHUNK, D)),
    "hdf5 contiguous": in_hdf5(),
    "hdf5 chunked": in_hdf5(">f8", chunks=(CHUNK, D)),
    "hdf5 tiles": in_hdf5(chunks=(100, 7)),
    "hdf5 gzip tiles": in_hdf5(chunks=(CHUNK, 16), compression=1, shuffle=True),
    "hdf5 lzf": in_hdf5(chunks=(CHUNK, D), compression="lzf", fletcher32=True),
    "hdf5 user block": in_hdf5(userblock=512, chunks=(CHUNK, D)),
    "h5py object": lambda folder: h5py.File(in_hdf5()(folder))["deep/rows"],
    "store zarr": store(".zarr", False),
    "store zarr compressed": store(".zarr", True),
    "store hdf5": store(".h5", False),
    "store hdf5 compressed": store(".h5", True),
    "shards": shards,
    "mixed shards": mixed_shards,
}


@pytest.fixture(scope="module", params=FORMATS)
def reopen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    data = FORMATS[request.param](folder)
    reading = READING.get(request.param, {})

    def open_table(**options):
        if "columns" in options and "vectors" in (facts := opened(data, **reading).facts):
            options["dataset"] = facts["vectors"].strip("'")
        return opened(data, **reading | options)

    open_table.cluster = partial(streamkm.cluster, data, **reading)
    return open_table


def test_the_same_values_give_the_same_bytes(reopen):
    assert (
        differences(reopen.cluster(7, effort="low"), streamkm.cluster(ROWS, 7, effort="low")) == []
    )


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_any_range_reads_as_contiguous_rows(reopen, io):
    table = reopen(io=io)
    assert table.shape == (N, D)
    assert table.dtype in ROW_TYPES
    for start, stop in [(7, 8), (0, CHUNK), (CHUNK - 1, CHUNK + 1), (0, N), (N - 3, N), (9, 9)]:
        rows = table.read(start, stop)
        assert np.array_equal(rows, ROWS[start:stop])
        assert rows.dtype == table.dtype
        assert rows.flags.aligned
        assert rows[:1].flags.c_contiguous


def test_threads_read_and_take_from_spans(reopen):
    table = reopen()
    spans = list(table.segments(range(N), 1500))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda span: table.read(span.start, span.stop), spans))
    assert np.array_equal(np.concatenate(parts), ROWS)
    for span in spans:
        for indices in np.array(span[::3]), np.array([span[0], span[-1], span[-1]]):
            taken = table.take(indices)
            assert np.array_equal(taken, ROWS[indices])
            assert taken.dtype == table.dtype


def test_open_files_stay_few_and_rows_keep_none(reopen):
    process = psutil.Process()
    everything(reopen())  # Libraries open what they need for good.
    before = process.num_fds()
    table = reopen(io="mmap")
    kept = [table.read(0, CHUNK) for _ in range(5)]
    assert process.num_fds() <= before + 1
    del table
    assert process.num_fds() <= before
    assert np.array_equal(kept[0], ROWS[:CHUNK])


def test_columns_are_chosen_and_change_the_identity(reopen, tmp_path_factory):
    identities = [reopen().identity()]
    for choice, picked in [("3-5", [2, 3, 4]), ("9,1,2", [8, 0, 1])]:
        if names := reopen().column_names:
            choice = [names[at] for at in picked]
        table = reopen(columns=choice)
        assert table.shape == (N, 3)
        assert np.array_equal(everything(table), ROWS[:, picked])
        identities.append(table.identity())
    texts = [json.dumps(identity) for identity in identities]
    assert len(set(texts)) == 3
    assert json.loads(texts[0]) == reopen().identity()
    assert str(tmp_path_factory.getbasetemp()) not in texts[0]
