"""`export --with-input` and `--partition` on Parquet shards larger than memory, from a cold cache.

    exporting.py prepare FOLDER [K]    writes 4 GB of shards, and clusters them
    exporting.py run FOLDER [NAME...]  times whole processes, until their output is on the disk

Start the runs under a memory limit that counts the page cache, such as
`systemd-run --scope -p MemoryMax=1G`. The peers are given each row's label.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from disk import evict
from timing import header, line
from workloads import mixture

SHARDS, ROWS, WIDTH, GROUP = 24, 100_000, 384, 10_000
STREAMKM = [Path(sys.executable).with_name("streamkm"), "export", "run.zarr", "--with-input"]
COPY = """
import glob, pyarrow.parquet as pq
files = [pq.ParquetFile(name) for name in sorted(glob.glob("shards/*"))]
with pq.ParquetWriter("out.parquet", files[0].schema_arrow, use_dictionary={}) as writer:
    for file in files:
        for group in range(file.num_row_groups):
            writer.write_table(file.read_row_group(group))
"""
DUCKDB = """
import duckdb
duckdb.sql("SET preserve_insertion_order = false")
duckdb.sql('''COPY (SELECT s.*, label AS cluster, distance FROM 'shards/*.parquet' s
    JOIN 'labels.parquet' USING (id)) TO 'out' (FORMAT parquet, PARTITION_BY cluster)''')
"""
POLARS = """
import polars as pl
labels = pl.scan_parquet("labels.parquet").select(cluster="label", distance="distance")
rows = pl.concat([pl.scan_parquet("shards/*"), labels], how="horizontal")
rows.sink_parquet(pl.PartitionBy("out", key="cluster"), compression="snappy", mkdir=True)
"""
JOBS = {
    "with-input": [*STREAMKM, "-o", "out.parquet"],
    "pyarrow": [sys.executable, "-c", COPY.format(True)],
    "pyarrow-plain": [sys.executable, "-c", COPY.format(False)],
    "partition": [*STREAMKM, "--partition", "-o", "out"],
    "duckdb": [sys.executable, "-c", DUCKDB],
    "polars": [sys.executable, "-c", POLARS],
}


def prepare(folder: Path, k: int) -> None:
    import streamkm

    (folder / "shards").mkdir(parents=True, exist_ok=True)
    random, vectors = np.random.default_rng(0), mixture(SHARDS * ROWS, WIDTH, groups=1000)
    words = np.array([random.bytes(3).hex() for _ in range(5000)])
    for shard, part in enumerate(np.split(vectors, SHARDS)):
        numbers = np.arange(ROWS) + shard * ROWS
        columns = {
            "id": numbers,
            "text": [*map(" ".join, random.choice(words, (ROWS, 30)).tolist())],
            "timestamp": pa.array(1_700_000_000_000 + 977 * numbers, pa.timestamp("ms")),
            "embedding": pa.FixedSizeListArray.from_arrays(part.ravel(), WIDTH),
        }
        pq.write_table(pa.table(columns), folder / f"shards/{shard:02}.parquet", GROUP)
    run = streamkm.cluster(folder / "shards", k, folder / "run.zarr", effort="low", force=True)
    streamkm.export(run, folder / "labels.parquet", force=True)


def compare(folder: Path, names: list[str]) -> None:
    header("Job", "Seconds", "Files")
    for name in names:
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out.parquet").unlink(missing_ok=True)
        evict(folder)
        start = time.perf_counter()
        done = subprocess.run(JOBS[name], cwd=folder, capture_output=True, text=True)
        os.sync()
        seconds, files = time.perf_counter() - start, len([*folder.glob("out/*/*")]) or 1
        failure = f"Failed with status {done.returncode}: {done.stderr[-300:]}"
        line(name, f"{seconds:.1f}", failure if done.returncode else files)


if __name__ == "__main__":
    step, where, *rest = sys.argv[1:]
    if step == "prepare":
        prepare(Path(where), int(rest[0]) if rest else 256)
    else:
        compare(Path(where), rest or [*JOBS])
