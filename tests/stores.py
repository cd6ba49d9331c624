"""Writing containers and opening input, for tests of storage."""

import numpy as np

from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.context import start_runtime
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.open_input import open_input


def opened(data, io="auto", **reading):
    """The table of binary data, which needs neither a spool nor its runtime later."""
    with start_runtime(Resources(io=io, threads=1)) as runtime:
        return open_input(data, ReadOptions(**reading), runtime, None)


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
