"""Find near-duplicates in Parquet shards of embeddings, without comparing all pairs.

    python examples/near_duplicates.py FOLDER

Near-duplicates almost always share a cluster, so `dedup` compares only the rows of each cluster.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamkm

SHARDS, ROWS, WIDTH, TOPICS = 4, 2000, 64, 20


def write_shards(folder):
    """Made-up embeddings. Each shard ends with a slightly changed copy of its first row."""
    random = np.random.default_rng(0)
    topics = random.normal(size=(TOPICS, WIDTH))
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARDS):
        vectors = random.choice(topics, ROWS) + random.normal(0, 0.5, (ROWS, WIDTH))
        vectors[-1] = vectors[0] + random.normal(0, 0.005, WIDTH)
        embeddings = pa.FixedSizeListArray.from_arrays(vectors.astype("float32").ravel(), WIDTH)
        ids = [f"doc-{shard}-{row}" for row in range(ROWS)]
        pq.write_table(pa.table({"id": ids, "embedding": embeddings}), folder / f"{shard}.parquet")


folder = Path(sys.argv[1])
shards = folder / "shards"
write_shards(shards)

run = streamkm.cluster(shards, TOPICS, folder / "topics.zarr", spherical=True, force=True)
found = streamkm.dedup(run, threshold=0.999)
for row in np.flatnonzero(found.duplicate):
    print(found.ids[found.duplicate_of[row]], found.ids[row])
