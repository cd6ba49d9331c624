"""Our readers beside each format's own library, which reads the file whole: readers.py [NAME...]

    readers.py raster FOLDER    a band-first raster of 2.4 GB beside a store of the same rows

Start the second under a memory limit of 600 MB that counts the page cache.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from disk import evict
from timing import best_of, header, line

import streamkm
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime
from streamkm.storage.open_input import open_input

SCENE = (8, 3000, 3000)


def ours(path: Path) -> None:
    """Opening, and one pass on all threads that touches every row."""
    with start_runtime(Resources()) as runtime, tempfile.TemporaryDirectory() as spool:
        table = open_input(path, ReadOptions(), runtime, lambda: Path(spool))
        segments = table.segments(range(table.shape[0]), (4 << 20) // table.row_bytes)
        runtime.pool.map(lambda rows: table.read(rows.start, rows.stop)[::16].max(), [*segments])


def cases() -> Iterator[tuple[str, Callable[[Path], object], Callable[[Path], object]]]:
    """Each file's name, what writes it, and what reads it as a matrix of rows."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.feather
    import pyarrow.json
    import rasterio
    import safetensors.numpy
    import xarray

    rows = np.random.default_rng(0).standard_normal((200_000, 256), np.float32)
    table = pa.table({"id": np.arange(len(rows)), "vector": list(rows)})
    cube, few = np.random.default_rng(0).integers(0, 4000, SCENE, np.uint16), table[:40_000]

    def vectors(read: Callable[[Path], pa.Table]) -> Callable[[Path], object]:
        return lambda path: read(path)["vector"].combine_chunks().flatten().to_numpy()

    def write_stream(path: Path) -> None:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, 1000)

    def write_cells(path: Path) -> None:
        pd.DataFrame({"vector": map(str, few["vector"].to_pylist())}).to_csv(path)

    def write_raster(path: Path, **layout: object) -> None:
        place = {"transform": rasterio.Affine.scale(10), "dtype": cube.dtype}
        with rasterio.open(path, "w", "GTiff", *SCENE[::-1], **place, **layout) as file:
            file.write(cube)

    def as_rows(bands: np.ndarray) -> np.ndarray:
        return bands.reshape(len(bands), -1).T.astype(np.float32, order="C")

    def read_raster(path: Path) -> object:
        with rasterio.open(path) as file:
            return as_rows(file.read())

    def read_netcdf(path: Path) -> object:
        return as_rows(xarray.load_dataarray(path).values)

    scene = xarray.DataArray(cube, dims=("band", "y", "x"), name="scene")
    lines = partial(few.to_pandas().to_json, orient="records", lines=True)
    read_feather, read_npz = pyarrow.feather.read_table, lambda path: np.load(path)["arr_0"]
    yield "rows.arrow", write_stream, vectors(lambda path: pa.ipc.open_stream(path).read_all())
    yield "rows.feather", partial(pyarrow.feather.write_feather, table), vectors(read_feather)
    yield "rows.jsonl", lines, vectors(pyarrow.json.read_json)
    yield "vectors.csv", write_cells, lambda p: np.array([*map(json.loads, pd.read_csv(p).vector)])
    yield "rows.npz", lambda path: np.savez(path, rows), read_npz
    yield "packed.npz", lambda path: np.savez_compressed(path, rows[:50_000]), read_npz
    yield (
        "rows.safetensors",
        partial(safetensors.numpy.save_file, {"e": rows}),
        safetensors.numpy.load_file,
    )
    yield "scene.nc", scene.to_netcdf, read_netcdf
    yield (
        "packed.nc",
        partial(scene.to_netcdf, encoding={"scene": {"zlib": True, "complevel": 1}}),
        read_netcdf,
    )
    yield "scene.tif", write_raster, read_raster
    yield "packed.tif", partial(write_raster, tiled=True, compress="deflate", zlevel=1), read_raster


def compare_readers(names: list[str]) -> None:
    header("File", "streamkm, s", "Its library, s", "Times as fast")
    with tempfile.TemporaryDirectory() as folder:
        for name, write, read in cases():
            if name in names or not names:
                write(path := Path(folder, name))
                own, theirs = (best_of(partial(way, path))[0] for way in (ours, read))
                line(name, f"{own:.2f}", f"{theirs:.2f}", f"{theirs / own:.1f}")
                path.unlink()


def compare_raster(folder: Path) -> None:
    if not (store := folder / "scene.zarr").exists():
        rng, shape = np.random.default_rng(0), (8, 7500, 10_000)
        means = 3 * rng.standard_normal((8, 20), np.float32)
        folder.mkdir(exist_ok=True)
        with h5py.File(folder / "scene.h5", "w") as file:
            cube = file.create_dataset("scene", shape, np.float32)
            cube.dims[0].label = "band"
            for top in range(0, shape[1], 50):
                groups = rng.integers(20, size=(50, shape[2]))
                cube[:, top : top + 50] = means[:, groups] + rng.standard_normal(
                    (8, *groups.shape), "f4"
                )
        streamkm.convert(folder / "scene.h5", store)
    header("Input", "Seconds")
    for name in ("scene.zarr", "scene.h5") * 2:
        evict(folder)
        words = [sys.executable, "-m", "streamkm", "cluster", name, "-k", "20", "-o", "run.h5"]
        output = subprocess.check_output([*words, "--force", "--json", "-q"], cwd=folder)
        line(name, f"{json.loads(output)['timings']['total']:.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["raster"]:
        compare_raster(Path(sys.argv[2]))
    else:
        compare_readers(sys.argv[1:])
