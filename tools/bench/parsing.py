"""Our readers of text and Parquet beside NumPy's and pyarrow's, in CPU time on one thread.

python tools/bench/parsing.py [ROWS [COLUMNS]]
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import Runtime, start_runtime
from streamkm.storage.open_file import Opener

Reader = Callable[[Path], object]


def ours(path: Path, runtime: Runtime) -> None:
    """Everything: the dialect, the count of the rows, the rows and their ids."""
    table = Opener(runtime, lambda: path.parent).file(path, ReadOptions())
    for span in table.segments(range(table.shape[0]), table.shape[0]):
        table.read(span.start, span.stop)
        if table.id_width:
            [*table.read_ids(span.start, span.stop)]


def arrow_csv(path: Path) -> object:
    return pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False))


def arrow_vectors(path: Path) -> object:
    return pq.read_table(path, use_threads=False)


def arrow_columns(path: Path) -> object:
    """As a matrix of rows, which is what ours gives."""
    return [batch.to_tensor() for batch in pq.read_table(path, use_threads=False).to_batches()]


def cases(rows: np.ndarray, folder: Path) -> Iterator[tuple[Path, str, Reader]]:
    """Each file, with the name of its usual reader and that reader."""
    names = [f"x{at}" for at in range(rows.shape[1])]
    for name, style in (("plain", "%.6g"), ("precise", "%.18e"), ("aligned", "%12.5f")):
        np.savetxt(path := folder / f"{name}.txt", rows, style)
        yield path, "np.loadtxt", np.loadtxt
    np.savetxt(path := folder / "clean.csv", rows, "%.6g", ",", header=",".join(names), comments="")
    yield path, "pyarrow.csv", arrow_csv
    columns = pa.table(list(rows.T.astype(np.float32)), names)
    ids = pa.array([f"row {at}" for at in range(len(rows))])
    pyarrow.csv.write_csv(columns.add_column(0, "id", ids), path := folder / "named.csv")
    yield path, "pyarrow.csv", arrow_csv
    pq.write_table(columns, path := folder / "columns.parquet")
    yield path, "pyarrow.parquet", arrow_columns
    vectors = pa.array(list(rows.astype(np.float32)))
    pq.write_table(pa.table({"id": ids, "vector": vectors}), path := folder / "vectors.parquet")
    yield path, "pyarrow.parquet", arrow_vectors


def seconds(reader: Reader, path: Path) -> float:
    start = time.process_time()
    reader(path)
    return time.process_time() - start


def main(count: int = 200_000, width: int = 32) -> None:
    rows = np.random.default_rng(0).normal(size=(count, width))
    with start_runtime(Resources(threads=1)) as runtime, tempfile.TemporaryDirectory() as folder:
        for path, name, peer in cases(rows, Path(folder)):
            readers = (partial(ours, runtime=runtime), peer)
            own, theirs = np.min([[seconds(r, path) for r in readers] for _ in range(3)], axis=0)
            rate = path.stat().st_size / own / 1e6
            print(f"{path.name:16} {own:6.3f} s {rate:5.0f} MB/s {theirs / own:5.2f}× {name}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
