"""Writing containers and opening input, for tests of storage."""

import atexit
import tempfile
from pathlib import Path

import numpy as np
import pytest

import streamkm
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.context import start_runtime
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.open_input import open_input

SPOOL = tempfile.TemporaryDirectory()
atexit.register(SPOOL.cleanup)


def opened(data, io="auto", **reading):
    """A table needs its runtime only while it is opened."""
    with start_runtime(Resources(io=io, threads=1)) as runtime:
        return open_input(data, ReadOptions(**reading), runtime, lambda: Path(SPOOL.name))


def everything(table):
    return table.read(0, table.shape[0])


def ids_in(table, start=0, stop=None):
    batches = table.read_ids(start, table.shape[0] if stop is None else stop)
    return np.concatenate([np.empty(0, "S1"), *batches])


def write_container(path, arrays, chunk_rows, compress=False, small=None, **attributes):
    specs = {
        name: ArraySpec(values.shape, values.dtype, chunk_rows, compress)
        for name, values in arrays.items()
    }
    writer = ContainerWriter(path, specs, SerialComm())
    for name, values in arrays.items():
        writer.put(name, 0, values)
    writer.finish(small or {}, {"kind": "store", **attributes})
    return path


def write_geotiff(path, bands, west=500_000, **options):
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, west, 0, -10, 4_000_000)}
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place | options
    ) as file:
        file.write(bands)
    return path


def refused(data, message, **reading):
    with pytest.raises(streamkm.StreamkmError, match=message):
        everything(opened(data, **reading))
