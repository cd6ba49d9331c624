"""One small table, and the forms that people keep it in."""

from pathlib import Path

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
from numpy.testing import assert_array_equal
from runs import blobs
from stores import everything, opened

N = 60
ROWS = blobs(N, 4).round(3)
FRAME = pd.DataFrame(ROWS, columns=[*"abcd"])
RANDOM = np.random.default_rng(1).permutation(N)
FILES = Path(__file__).parent / "files"  # By anndata 0.12 and loompy 3, of CELLS.
CELLS = np.arange(24.0).reshape(6, 4) ** 2


def gives(data, rows=ROWS, **reading):
    assert_array_equal(everything(table := opened(data, **reading)), rows)
    return table


def as_file(name, write):
    return lambda frame: (write(frame, name), name)[1]


FORMS = {
    "pandas": lambda frame: frame,
    "polars": polars.from_pandas,
    "arrow": pa.table,
    "stream": lambda frame: pa.table(frame).to_reader(7),
    "dask": lambda frame: dask.dataframe.from_pandas(frame, 3),
    "csv": as_file("t.csv", lambda frame, name: frame.to_csv(name, index=False)),
    "parquet": as_file("t.parquet", pd.DataFrame.to_parquet),
    "feather": as_file("t.feather", pd.DataFrame.to_feather),
    "json lines": as_file(
        "t.jsonl.gz", lambda f, name: f.to_json(name, orient="records", lines=True)
    ),
}
